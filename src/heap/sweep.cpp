#include "heap/sweep.hpp"

#include "core/error.hpp"

namespace pinpool::heap {
namespace {

using core::CrashPoint;

class Sweeper {
 public:
  Sweeper(CentralHeap& central, const SweepRequest& request) noexcept
      : central_(central), tables_(central.tables()), request_(request) {}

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

  [[nodiscard]] Reclaimed freed() const noexcept { return freed_; }

 private:
  void sweep_block(StateWord& word, std::size_t size) noexcept {
    BlockState state = word.load();
    if (index_of(state) != request_.gone) return;
    if (kind_of(state) == StateKind::cached) return word.store(BlockState::free);
    if (kind_of(state) != StateKind::owned) return;
    if (request_.disposal == Disposal::keep) {
      owns_blocks_ = true;
      return;
    }
    const bool frees = request_.disposal == Disposal::free;
    // If this fails, a survivor has just freed the block or taken it over.
    if (word.compare_exchange_strong(state, frees ? BlockState::free : owned_by(pool_owner)) &&
        frees) {
      ++freed_.blocks;
      freed_.bytes += size;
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
  bool owns_blocks_ = false;
  Reclaimed freed_;
};

}  // namespace

Result<Reclaimed> sweep(CentralHeap& central, const SweepRequest& request) {
  const Tables& tables = central.tables();
  Sweeper sweeper(central, request);
  bool owns_blocks = false;
  {
    // First undoes what the member may have left half done, which can include a growth.
    auto guard = central.lock(request.patience);
    PINPOOL_TRY(guard);
    if (!request.still_gone()) return Reclaimed{};
    central.sets().repair_after(request.gone);
  }
  for (PageIndex first = tables.next_visited(request.gone, 0); first != no_page;
       first = tables.next_visited(request.gone, first + region_pages)) {
    auto guard = central.lock(request.patience);
    PINPOOL_TRY(guard);
    if (!request.still_gone()) return sweeper.freed();
    tables.pinners(first).clear(request.gone);
    if (sweeper.sweep_region(first)) {
      owns_blocks = true;
    } else {
      tables.clear_visit(request.gone, first);
    }
    tables.header->run_lock.show_progress();
    core::crash_point(CrashPoint::sweep_region_done);
  }
  auto guard = central.lock(request.patience);
  PINPOOL_TRY(guard);
  if (request.still_gone()) request.finish(owns_blocks);
  return sweeper.freed();
}

}  // namespace pinpool::heap
