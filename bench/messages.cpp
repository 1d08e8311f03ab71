// One MPI program over pinpool's plug-ins, and over Open MPI's own transport.

#include <fmt/format.h>

#include "handover.hpp"
#include "open_mpi.hpp"
#include "table.hpp"

namespace bench {
namespace {

struct Opponent {
  const char* key;
  const char* name;
  double (*measure)(std::size_t);
  double target;
  std::optional<double> aim;
};

constexpr Opponent at_its_best{"best", "vader at its best", open_mpi_handovers, 1.1, 1};
constexpr Opponent by_default{"default", "vader by default", default_open_mpi_handovers, 0.6, {}};

Row beside(const Opponent& opponent, MessageMemory memory, std::size_t size) {
  const bool is_own = memory == MessageMemory::own;
  return {.key = fmt::format("mpi_{}_{}_{}", is_own ? "own" : "pool", opponent.key, size_key(size)),
          .work = fmt::format("MPI_Send from {}, {}", is_own ? "private memory" : "MPI_Alloc_mem",
                              size_text(size)),
          .unit = "ns",
          .pinpool = [=] { return plugin_handovers(size, memory); },
          .peer_name = opponent.name,
          .peer = [=] { return opponent.measure(size); },
          .target = opponent.target,
          .aim = opponent.aim};
}

}  // namespace

std::vector<Row> message_rows() {
  std::vector<Row> rows;
  const auto add = [&](MessageMemory memory, std::span<const std::size_t> sizes) {
    for (const std::size_t size : sizes) rows.push_back(beside(at_its_best, memory, size));
    for (const std::size_t size : sizes) {
      if (size >= 4_KiB && size <= 1_MiB) rows.push_back(beside(by_default, memory, size));
    }
  };
  add(MessageMemory::own, message_sizes);
  // Shorter ones travel as private memory does.
  add(MessageMemory::from_alloc_mem, handover_sizes);
  return rows;
}

}  // namespace bench
