#pragma once

#include "heap/slab.hpp"

namespace pinpool::heap {

/// Calls `action(offset, size, state)` for the live blocks of the runs that start in one region.
/// It takes no lock and writes nothing, and it meets each block that stays live meanwhile once.
template <class Action>
void for_each_live_block(const Tables& tables, PageIndex region, const Action& action) {
  const PageIndex end = std::min(region + region_pages, tables.size_pages());
  for (PageIndex page = region; page < end; ++page) {
    const RunId id = tables.page_map[page].run.load(std::memory_order_acquire);
    if (id == no_run || id >= tables.runs.size()) continue;
    Run& run = tables.runs[id];
    if (read(run.first) != page) continue;
    if (read(tables.page_map[page].state_shift) == 0) {
      const BlockState state = tables.page_map[page].state.load();
      if (is_live(state)) action(bytes_of(page), bytes_of(read(run.pages)), state);
    } else if (read(run.block_size) >= min_alignment) {
      const Slab slab(tables, run);
      for (unsigned block = 0; slab.head == page && block < slab.capacity(); ++block) {
        const BlockState state = slab.state_of(block).load();
        if (is_live(state)) action(slab.offset_of(block), slab.block_size, state);
      }
    }
  }
}

}  // namespace pinpool::heap
