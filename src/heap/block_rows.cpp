#include "heap/block_rows.hpp"

#include <array>

#include "heap/live_blocks.hpp"

namespace pinpool::heap {
namespace {

void for_each_row_of(const Slab& slab, const RowAction& action) {
  std::array<BlockState, core::word_bits> states{};
  const unsigned capacity = slab.capacity();
  for (unsigned first = 0; first < capacity; first += core::word_bits) {
    const unsigned count = std::min<unsigned>(core::word_bits, capacity - first);
    std::uint64_t live = 0;
    for (unsigned block = count; block-- > 0;) {
      const BlockState state = read(slab.state_of(first + block));
      states[block] = state;
      live = 2 * live + (state != BlockState::free ? 1 : 0);
    }
    if (live == 0) continue;
    const unsigned lead = core::lowest_bit(live);
    action({slab.offset_of(first + lead), slab.block_size, live >> lead},
           std::span(states).first(count));
  }
}

}  // namespace

void for_each_live_row(const Tables& tables, const RowAction& action) {
  for_each_used_run(
      tables, 0, tables.size_pages(),
      [&](std::uint64_t offset, std::size_t size, BlockState state) {
        action({offset, size, 1}, {&state, 1});
      },
      [&](const Slab& slab) { for_each_row_of(slab, action); });
}

}  // namespace pinpool::heap
