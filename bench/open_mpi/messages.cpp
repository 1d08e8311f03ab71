// One MPI program over pinpool's plug-ins, and over Open MPI's own transport.

#include <fmt/format.h>

#include "harness/table.hpp"
#include "open_mpi/open_mpi.hpp"
#include "peers/handover.hpp"

namespace bench {
namespace {

struct Opponent {
  const char* key;
  const char* name;
  double (*measure)(const MpiWork&, std::size_t);
  double target;
  std::optional<double> aim;
};

constexpr Opponent at_its_best{"best", "vader at its best", time_best_vader, 1.1, 1};
constexpr Opponent by_default{"default", "vader by default", time_default_vader, 0.6, {}};

struct Memory {
  std::string_view word;
  const char* key;
  const char* name;
};

constexpr Memory own{"own", "own", "private memory"};
constexpr Memory alloc_mem{"alloc-mem", "pool", "MPI_Alloc_mem"};
constexpr Memory from_malloc{"malloc", "malloc", "malloc, with --shared-malloc"};
constexpr Memory win_allocate{"win-allocate", "allocated", "MPI_Win_allocate"};

/// A row that compares the plug-ins with `opponent`, which runs `work` as it is given. Without the
/// plug-ins, MPI_Alloc_mem gives private memory too.
Row beside(const Opponent& opponent, const MpiWork& work, const char* title, const Memory& memory,
           std::size_t size) {
  const std::string prefix = work.name == "handover" ? "" : fmt::format("{}_", work.name);
  return {.key = fmt::format("mpi_{}{}_{}_{}", prefix, memory.key, opponent.key, size_key(size)),
          .work = fmt::format("{} {}, {}", title, memory.name, size_text(size)),
          .unit = "ns",
          .pinpool = [=] { return time_plugins({work.name, memory.word, work.sizes}, size); },
          .peer_name = opponent.name,
          .peer = [=] { return opponent.measure(work, size); },
          .target = opponent.target,
          .aim = opponent.aim};
}

void add_handovers(std::vector<Row>& rows, const Memory& memory,
                   std::span<const std::size_t> sizes) {
  const MpiWork work{"handover", own.word, message_sizes};
  const char* title = "MPI_Send from";
  for (const std::size_t size : sizes)
    rows.push_back(beside(at_its_best, work, title, memory, size));
  for (const std::size_t size : sizes) {
    if (size >= 4_KiB && size <= 1_MiB)
      rows.push_back(beside(by_default, work, title, memory, size));
  }
}

void add_shared_malloc(std::vector<Row>& rows) {
  static constexpr std::array<std::size_t, 1> one_sided{1_MiB};
  const auto add = [&](const MpiWork& work, const char* title, std::size_t size, double target) {
    rows.push_back(beside(at_its_best, work, title, from_malloc, size));
    rows.back().target = target;
  };
  for (const std::size_t size : handover_sizes) {
    const double target = size == 1_MiB || size == 4_MiB ? 0.7 : 1.1;
    add({"handover", from_malloc.word, handover_sizes}, "MPI_Send from", size,
        size == 256_KiB ? 0.9 : target);
  }
  add({"put", from_malloc.word, one_sided}, "MPI_Put to", 1_MiB, 0.4);
  add({"get", from_malloc.word, one_sided}, "MPI_Get from", 1_MiB, 0.4);
}

Row in_crowd(const char* name, const char* title, const char* unit, std::size_t ranks) {
  const MpiWork work{name, own.word, {}};
  return {.key = fmt::format("mpi_{}_{}", name, ranks),
          .work = fmt::format("{}, after {} ranks have all talked", title, ranks),
          .unit = unit,
          .pinpool = [=] { return time_plugins(work, ranks); },
          .peer_name = by_default.name,
          .peer = [=] { return time_default_vader(work, ranks); },
          .repetitions = 3};
}

}  // namespace

std::vector<Row> message_rows() {
  static constexpr std::array<std::size_t, 4> spread{1_KiB, 16_KiB, 256_KiB, 4_MiB};
  static constexpr std::array<std::size_t, 3> short_ones{8, 1_KiB, 16_KiB};
  static constexpr std::array<std::size_t, 4> each_way{8, 4_KiB, 16_KiB, 256_KiB};
  static constexpr std::array<std::size_t, 1> word{8};
  static constexpr std::array<std::size_t, 1> page{4_KiB};
  std::vector<Row> rows;
  add_handovers(rows, own, message_sizes);
  // Messages shorter than handover_sizes travel as those from private memory do.
  add_handovers(rows, alloc_mem, handover_sizes);
  add_shared_malloc(rows);
  const auto add = [&](const char* name, const char* title, const Memory& memory,
                       std::span<const std::size_t> sizes) {
    const MpiWork work{name, memory.word == alloc_mem.word ? own.word : memory.word, sizes};
    for (const std::size_t size : sizes)
      rows.push_back(beside(at_its_best, work, title, memory, size));
  };
  add("overlap", "A receive while the sender computes, from", own, spread);
  add("rate", "One of 64 messages under way, from", own, short_ones);
  add("both_ways", "MPI_Sendrecv from", own, spread);
  for (const Memory& memory : {own, alloc_mem, win_allocate}) {
    add("put", "MPI_Put to", memory, each_way);
    add("strided_put", "MPI_Put in blocks of 64 B to", memory, page);
    add("get", "MPI_Get from", memory, each_way);
    add("fetch_and_op", "MPI_Fetch_and_op on", memory, word);
  }
  rows.push_back(beside(by_default, {"strided_put", own.word, page}, "MPI_Put in blocks of 64 B to",
                        own, page[0]));
  for (const std::size_t ranks : {2U, 16U, 64U}) {
    rows.push_back(in_crowd("crowd_poll", "MPI_Iprobe", "ns", ranks));
    rows.push_back(in_crowd("crowd_memory", "A rank's memory", "KiB", ranks));
  }
  return rows;
}

}  // namespace bench
