#include <benchmark/benchmark.h>
#include <fmt/format.h>
#include <mimalloc.h>
#include <pinpool/pinpool.h>
#include <uct/api/version.h>

#include <algorithm>
#include <boost/version.hpp>
#include <iceoryx_versions.hpp>
#include <iostream>
#include <map>
#include <optional>

#include "table.hpp"

namespace bench {
namespace {

/// Prints one Markdown table at the end, with the median of each column's repetitions.
class TableReporter : public benchmark::BenchmarkReporter {
 public:
  explicit TableReporter(const std::vector<Row>& rows) : rows_(rows) {}

  bool ReportContext(const Context& context) override {
    PrintBasicContext(&std::cout, context);
    fmt::print("pinpool {}, mimalloc {}, Boost {}, iceoryx {}, UCX {}, Open MPI {}\n\n",
               pinpool_version(), mi_version(), BOOST_LIB_VERSION, ICEORYX_LATEST_RELEASE_VERSION,
               UCT_VERNO_STRING, OPEN_MPI_VERSION);
    return true;
  }

  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      if (run.run_type != Run::RT_Iteration) continue;
      for (const auto& [column, value] : run.counters) {
        values_[run.run_name.function_name + "/" + column].push_back(value);
      }
    }
  }

  void Finalize() override {
    fmt::print("| work | unit | pinpool | peer | Boost | ratio | target | |\n");
    fmt::print("| --- | --- | --- | --- | --- | --- | --- | --- |\n");
    for (const Row& row : rows_) print(row);
  }

 private:
  std::optional<double> median(const Row& row, const char* column) {
    std::vector<double>& values = values_[row.key + "/" + column];
    if (values.empty()) return std::nullopt;
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  static std::string text(std::optional<double> value) {
    if (!value) return "";
    return *value >= 100 ? fmt::format("{:.0f}", *value) : fmt::format("{:.3g}", *value);
  }

  void print(const Row& row) {
    const auto ours = median(row, "pinpool");
    if (!ours) return;
    const auto peer = median(row, "peer");
    const auto ratio = median(row, "ratio");
    const auto judged = row.peer ? ratio : ours;
    std::string target;
    std::string verdict;
    if (judged && row.target) {
      const bool met = row.higher_is_better ? *judged >= *row.target : *judged <= *row.target;
      target = fmt::format("{} {:g}", row.higher_is_better ? "≥" : "≤", *row.target);
      verdict = met ? "met" : "MISSED";
    }
    fmt::print("| {} | {} | {} | {} | {} | {} | {} | {} |\n", row.work, row.unit, text(ours),
               peer ? text(peer) + " " + row.peer_name : "", text(median(row, "boost")),
               text(ratio), target, verdict);
  }

  const std::vector<Row>& rows_;
  std::map<std::string, std::vector<double>> values_;
};

// A virtual machine's processors move, which changes a cache line's journey several times over. So
// each repetition measures both sides in a row, and the ratio is the median of those pairs' own.
void add(const Row& row) {
  const auto body = [&row](benchmark::State& state) {
    while (state.KeepRunning()) {
      const double ours = state.counters["pinpool"] = row.pinpool();
      if (row.peer) state.counters["ratio"] = ours / (state.counters["peer"] = row.peer());
      if (row.boost) state.counters["boost"] = row.boost();
    }
  };
  benchmark::RegisterBenchmark(row.key.c_str(), body)->Iterations(1)->Repetitions(row.repetitions);
}

void run_all(std::vector<char*> arguments) {
  // Interleaved, so that a busy minute spoils no row.
  std::string interleave = "--benchmark_enable_random_interleaving=true";
  arguments.insert(arguments.begin() + 1, interleave.data());
  int count = static_cast<int>(arguments.size());
  benchmark::Initialize(&count, arguments.data());
  if (benchmark::ReportUnrecognizedArguments(count, arguments.data())) {
    throw std::runtime_error("see --help");
  }

  std::vector<Row> rows;
  for (const auto& group :
       {allocation_rows(), hint_rows(), channel_rows(), hold_rows(), fan_out_rows(), reclaim_rows(),
        cache_rows(), handover_rows(), message_rows(), import_rows(), snapshot_rows(),
        memory_rows(), survival_rows()}) {
    rows.insert(rows.end(), group.begin(), group.end());
  }
  for (const Row& row : rows) add(row);
  TableReporter reporter(rows);
  benchmark::RunSpecifiedBenchmarks(&reporter);
}

}  // namespace
}  // namespace bench

int main(int count, char** words) {
  try {
    bench::run_all({words, words + count});
  } catch (const std::exception& error) {
    std::cerr << "pinpool_bench: " << error.what() << '\n';
    return 1;
  }
}
