#include "heap/sweep.hpp"

#include "core/error.hpp"

namespace pinpool::heap {
namespace {

using core::CrashPoint;

class Sweeper {
 public:
  Sweeper(CentralHeap& central, const SweepRequest& request, Reclaimed& tally) noexcept
      : central_(central), tables_(central.tables()), request_(request), tally_(tally) {}

  /// Tells whether the record still owns a block that starts in the region.
  bool sweep_region(PageIndex first) noexcept {
    // If this member dies halfway, its own sweep must come here.
    central_.visit(first);
    owns_blocks_ = false;
    const PageIndex end = std::min(first + region_pages, tables_.size_pages());
    for (PageIndex page = first; page < end; ++page) {
      Run& run = tables_.run_at(page);
      if (read(run.first) != page) continue;
      if (read(run.kind) == RunKind::block) {
        sweep_block(tables_.page_map[page].state, bytes_of(read(run.pages)));
        central_.release_if_unused(page);
      } else if (read(run.kind) == RunKind::slab) {
        sweep_slab(Slab(tables_, run));
      }
    }
    return owns_blocks_;
  }

 private:
  [[nodiscard]] BlockState disposed(BlockState state) const noexcept {
    switch (request_.disposal) {
      case Disposal::free:
        return BlockState::free;
      case Disposal::give_to_pool:
        return owned_by(pool_owner);
      case Disposal::quarantine:
        return make_state(StateKind::quarantined, request_.gone);
      case Disposal::keep:
        break;
    }
    return state;
  }

  void sweep_block(StateWord& word, std::size_t size) noexcept {
    BlockState state = word.load();
    if (index_of(state) != request_.gone || !names_owner(state)) return;
    if (kind_of(state) == StateKind::cached) return word.store(BlockState::free);
    if (kind_of(state) == StateKind::transit) {
      // Its share table has been swept, so the block is a plain one again. But no reclaim would
      // free it from the pool, so there it goes the way of the record's holds.
      if (request_.disposal == Disposal::give_to_pool) return word.store(BlockState::free);
      word.store(state = owned_by(request_.gone));
    }
    const BlockState wanted = disposed(state);
    owns_blocks_ = owns_blocks_ || index_of(wanted) == request_.gone;
    // If the exchange fails, a survivor has just freed the block or taken it over.
    if (wanted == state || !word.compare_exchange_strong(state, wanted)) return;
    if (request_.disposal == Disposal::free) {
      ++tally_.blocks;
      tally_.bytes += size;
    } else if (request_.disposal == Disposal::quarantine) {
      ++tally_.quarantined_blocks;
      tally_.quarantined_bytes += size;
    }
    core::crash_point(CrashPoint::sweep_block_changed);
  }

  void sweep_slab(const Slab& slab) noexcept {
    for (StateWord& word : slab.words) sweep_block(word, slab.block_size);
    CentralHeap::rescan(*slab.run);
    auto& keeper = slab.run->keeper;
    if (owner_of(keeper.load()) == request_.gone) keeper.store(slab.nobody());
    if (keeper.load() != slab.nobody()) return;
    central_.sets().add(slab.size_class, slab.head);
    if (all_free(slab.words)) central_.release_if_unused(slab.head);
  }

  CentralHeap& central_;
  const Tables& tables_;
  const SweepRequest& request_;
  Reclaimed& tally_;
  bool owns_blocks_ = false;
};

}  // namespace

Result<> sweep(CentralHeap& central, const SweepRequest& request, Reclaimed& tally) {
  const Tables& tables = central.tables();
  Sweeper sweeper(central, request, tally);
  bool owns_blocks = false;
  {
    // First undoes what the member may have left half done, which can include a growth.
    auto guard = central.lock(request.patience);
    PINPOOL_TRY(guard);
    if (!request.still_gone()) return {};
    central.sets().repair_after(request.gone);
  }
  for (PageIndex first = tables.next_visited(request.gone, 0); first != no_page;
       first = tables.next_visited(request.gone, first + region_pages)) {
    auto guard = central.lock(request.patience);
    PINPOOL_TRY(guard);
    if (!request.still_gone()) return {};
    tables.pinners(first).clear(request.gone);
    const bool is_done = !sweeper.sweep_region(first);
    owns_blocks = owns_blocks || !is_done;
    if (is_done) tables.clear_visit(request.gone, first);
    core::crash_point(CrashPoint::sweep_region_done);
    central.tell_of_room();
    if (is_done) PINPOOL_TRY(request.may_go_on());
  }
  auto guard = central.lock(request.patience);
  PINPOOL_TRY(guard);
  if (request.still_gone()) request.finish(owns_blocks);
  return {};
}

}  // namespace pinpool::heap
