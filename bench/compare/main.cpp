// usage: pinpool_compare BASE_LIBRARY THIS_LIBRARY
// Times two builds of the library in one process. They take turns every few milliseconds, so that
// whatever else the machine does hits both alike.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>

#include "workloads.hpp"

namespace bench {
namespace {

/// Where a pool happens to lie moves its times by a few percent, so each workload gets several.
constexpr unsigned set_ups = 12;
constexpr unsigned passes_per_set_up = 20;

double nanoseconds_per_operation(const Pass& pass) {
  const auto start = std::chrono::steady_clock::now();
  const std::size_t operations = pass();
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return time.count() / static_cast<double>(operations);
}

double quartile(std::vector<double> values, std::size_t which) {
  std::ranges::sort(values);
  return values.at(values.size() * which / 4);
}

void compare(const Workload& workload, const std::array<Library, 2>& libraries) {
  std::array<std::vector<double>, 2> times;
  std::vector<double> ratios;
  for (unsigned set_up = 0; set_up < set_ups; ++set_up) {
    std::array<Pass, 2> passes;
    for (const unsigned side : {set_up % 2, 1 - set_up % 2}) {
      passes.at(side) = workload.set_up(libraries.at(side));
      passes.at(side)();
    }
    for (unsigned pass = 0; pass < passes_per_set_up; ++pass) {
      for (const unsigned side : {pass % 2, 1 - pass % 2}) {
        times.at(side).push_back(nanoseconds_per_operation(passes.at(side)));
      }
      ratios.push_back(times[1].back() / times[0].back());
    }
  }
  fmt::print("| {} | {:.3g} | {:.3g} | {:.2f} | {:.2f} to {:.2f} |\n", workload.work,
             quartile(times[0], 2), quartile(times[1], 2), quartile(ratios, 2), quartile(ratios, 1),
             quartile(ratios, 3));
}

}  // namespace
}  // namespace bench

int main(int count, char** words) try {
  if (count != 3) throw std::runtime_error("it needs the paths of two builds of libpinpool.so");
  const std::array libraries{bench::Library(words[1]), bench::Library(words[2])};
  fmt::print(
      "| Work | Base, ns | This, ns | Ratio | Its quartiles |\n| --- | --- | --- | --- | --- |\n");
  for (const bench::Workload& workload : bench::workloads()) bench::compare(workload, libraries);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "pinpool_compare: %s\n", error.what());
  return 1;
}
