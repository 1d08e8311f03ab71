#include "heap/central_heap.hpp"

#include "core/error.hpp"

namespace pinpool::heap {

using core::CrashPoint;

Result<MemberLock::Guard> CentralHeap::lock(Timeout patience) {
  Header& header = *tables_.header;
  auto guard = header.run_lock.lock(members_, patience);
  if (!guard) return header.run_lock.stalled("the pool's free space", patience);
  if (guard.from_dead()) header.journal.undo();
  release_unused();
  return guard;
}

void CentralHeap::release_unused() noexcept {
  while (sets_.may_have_any(unused_set)) {
    const PageIndex head = sets_.take(unused_set, members_.own_record());
    if (head != no_page) release_if_unused(head);
  }
}

void CentralHeap::give_back(PageIndex head) noexcept {
  if (const auto guard = tables_.header->run_lock.try_lock(members_.self())) {
    release_if_unused(head);
  } else {
    sets_.add(unused_set, head);
  }
}

void CentralHeap::release_if_unused(PageIndex head) noexcept {
  Page& page = tables_.pages[head];
  const Tag tag = page.tag.load(std::memory_order_relaxed);
  if (is_slab_head(tag)) return release_slab(Slab::at(tables_, head, tag));
  if (kind_of(tag) != PageKind::run || page.state.load() != BlockState::free) return;
  Journal& journal = tables_.header->journal;
  journal.set(page.tag, Tag::interior);
  runs_.release(head, pages_of(tag));
  journal.commit();
}

void CentralHeap::release_slab(const Slab& slab) noexcept {
  // Keeping the slab stops anyone from allocating between the look and the release.
  auto& keeper = tables_.pages[slab.head].keeper;
  for (;;) {
    Keeper expected = Keeper::nobody;
    if (!keeper.compare_exchange_strong(expected, make_keeper(members_.own_record(), 0))) return;
    core::crash_point(CrashPoint::slab_seized);
    if (all_free(slab.words())) break;
    if (!unkeep(slab)) return;
  }
  Journal& journal = tables_.header->journal;
  journal.set(keeper, Keeper::not_a_slab);
  for (PageIndex page = slab.head; page < slab.head + slab.pages; ++page) {
    journal.set(tables_.pages[page].tag, Tag::interior);
  }
  runs_.release(slab.head, slab.pages);
  journal.commit();
}

Result<PageIndex> CentralHeap::allocate_run(RunRequest request) {
  auto guard = lock();
  PINPOOL_TRY(guard);
  const auto fit = runs_.find(request);
  if (!fit) return no_page;
  visit(fit->first);
  runs_.carve(*fit, request.pages);
  Journal& journal = tables_.header->journal;
  Page& page = tables_.pages[fit->first];
  journal.set(page.state, owned_by(members_.own_record()));
  journal.commit_by(page.tag, make_tag(PageKind::run, request.pages));
  return fit->first;
}

Result<bool> CentralHeap::resize_run(PageIndex head, PageIndex pages) {
  auto guard = lock();
  PINPOOL_TRY(guard);
  auto& tag = tables_.pages[head].tag;
  const PageIndex before = pages_of(tag.load(std::memory_order_relaxed));
  // A reclaim may have freed it since the caller looked.
  if (kind_of(tag.load(std::memory_order_relaxed)) != PageKind::run) return false;
  if (pages == before) return true;
  if (runs_.crosses_piece(head, pages)) return false;
  if (pages < before) {
    runs_.release(head + pages, before - pages);
  } else {
    const PageIndex next = head + before;
    // Trim marks under this lock too, so pages that are present now stay so.
    if (runs_.length_at(next) < pages - before || tables_.any_absent(next, pages - before)) {
      return false;
    }
    runs_.carve({next, next}, pages - before);
  }
  tables_.header->journal.commit_by(tag, make_tag(PageKind::run, pages));
  return true;
}

Result<> CentralHeap::commit_state_words(PageIndex head, PageIndex pages, std::size_t block_size) {
  const std::span<std::byte> areas = tables_.all_state_areas;
  const auto start = static_cast<std::size_t>(
      reinterpret_cast<std::byte*>(tables_.states_of(head, block_size)) - areas.data());
  // One word more, since the fast path of free reads the state of a slab's unused tail.
  const std::size_t end =
      std::min(start + (blocks_in(pages, block_size) + 1) * sizeof(StateWord), areas.size());
  const core::SharedBits committed(tables_.committed_chunks);
  for (std::size_t chunk = start / state_chunk_size; chunk * state_chunk_size < end; ++chunk) {
    if (committed.test(chunk)) continue;
    const auto rest = areas.subspan(chunk * state_chunk_size);
    const auto range = rest.first(std::min(state_chunk_size, rest.size()));
    PINPOOL_TRY(backing_.admit(0, range.size()));
    PINPOOL_TRY(backing_.commit_bookkeeping(range));
    committed.set(chunk);
  }
  return {};
}

Result<PageIndex> CentralHeap::create_slab(unsigned size_class, PageIndex pages, Keeper keeper) {
  auto guard = lock();
  PINPOOL_TRY(guard);
  const std::size_t block_size = class_sizes[size_class];
  auto fit = runs_.find({pages});
  if (!fit) {
    pages = pages_for(block_size);
    fit = runs_.find({pages});
  }
  if (!fit) return no_page;
  const PageIndex head = fit->first;
  PINPOOL_TRY(commit_state_words(head, pages, block_size));
  visit(head);
  runs_.carve(*fit, pages);

  // Its state words are free already: no slab is released otherwise.
  Journal& journal = tables_.header->journal;
  journal.set(tables_.pages[head].block_size, static_cast<std::uint16_t>(block_size));
  for (PageIndex distance = 0; distance < pages; ++distance) {
    journal.set(tables_.pages[head + distance].tag,
                make_tag(PageKind::slab, pages, size_class, distance));
  }
  journal.set(tables_.pages[head].keeper, keeper);
  rescan(head);
  journal.commit();
  return head;
}

bool CentralHeap::adopt_at(PageIndex head, unsigned size_class, Keeper keeper) noexcept {
  Keeper expected = Keeper::nobody;
  if (!tables_.pages[head].keeper.compare_exchange_strong(expected, keeper)) return false;
  core::crash_point(CrashPoint::slab_adopted);
  if (class_of(tables_.pages[head].tag.load()) == size_class) return true;
  disown(head);
  return false;
}

PageIndex CentralHeap::adopt_slab(unsigned size_class, Keeper keeper) noexcept {
  for (;;) {
    // An entry may be dropped if somebody keeps its slab: that one offers it again on letting go.
    const PageIndex head = sets_.take(size_class, members_.own_record());
    if (head == no_page || adopt_at(head, size_class, keeper)) return head;
  }
}

// This stores the keeper and then reads the groups; note_freed_block does the reverse. Both are
// sequentially consistent, so at least one of them offers the slab.
bool CentralHeap::unkeep(const Slab& slab) noexcept {
  Page& page = tables_.pages[slab.head];
  page.keeper.store(Keeper::nobody);
  core::crash_point(CrashPoint::slab_disowned);
  const std::uint32_t groups = page.freed_groups.load() & slab.group_mask();
  if (groups != 0) sets_.add(slab.size_class, slab.head);
  return groups == slab.group_mask() && all_free(slab.words());
}

void CentralHeap::disown(PageIndex head) noexcept {
  if (unkeep(Slab::at(tables_, head))) give_back(head);
}

void CentralHeap::note_freed_block(const Slab& slab, unsigned index) noexcept {
  Page& page = tables_.pages[slab.head];
  const unsigned group = index / blocks_per_group;
  if ((page.freed_groups.load() >> group & 1U) == 0) page.freed_groups.fetch_or(1U << group);
  core::crash_point(CrashPoint::slab_hinted);
  if (page.keeper.load() != Keeper::nobody) return;
  sets_.add(slab.size_class, slab.head);
  // The cheaper tests go first, so that emptying a slab takes linear time in any order.
  if ((~page.freed_groups.load() & slab.group_mask()) == 0 && all_free(slab.group(group)) &&
      all_free(slab.words())) {
    give_back(slab.head);
  }
}

bool CentralHeap::free(const Place& place, BlockState expected) noexcept {
  visit(place.head);
  if (!place.state->compare_exchange_strong(expected, BlockState::free)) return false;
  core::crash_point(CrashPoint::block_freed);
  if (place.is_run()) {
    give_back(place.head);
  } else {
    note_freed_block(place.slab, place.index);
  }
  return true;
}

}  // namespace pinpool::heap
