#include "heap/check.hpp"

namespace pinpool::heap {
namespace {

/// Trusts no number before it has been bounded, since anything may have been overwritten.
class Checker {
 public:
  Checker(CentralHeap& central, const StateCheck& check_other) noexcept
      : central_(central),
        tables_(central.tables()),
        check_other_(check_other),
        size_(tables_.size_pages()) {}

  Result<> run() {
    if (bytes_of(size_) > tables_.geometry.max_size) return corrupt("its size exceeds max_size");
    if (!tables_.header->journal.empty()) return corrupt("the undo log has no writer");
    PINPOOL_TRY(check_pages());
    return check_bins();
  }

 private:
  [[nodiscard]] Tag tag_at(PageIndex page) const noexcept { return tables_.pages[page].tag.load(); }

  Result<> check_pages() {
    PageIndex in_use = 0;
    bool follows_free = false;
    for (PageIndex head = 0; head < size_;) {
      const Tag tag = tag_at(head);
      const PageIndex pages = pages_of(tag);
      if (pages == 0 || pages > size_ - head) {
        return corrupt("page {} starts a run of {} pages in a pool of {}", head, pages, size_);
      }
      const bool is_free = kind_of(tag) == PageKind::free_head;
      if (is_free && follows_free) return corrupt("the free run at page {} is not merged", head);
      PINPOOL_TRY(check_tags(head, tag));
      if (is_free) {
        ++free_runs_;
      } else {
        PINPOOL_TRY(check_used(head, tag));
        in_use += pages;
      }
      follows_free = is_free;
      head += pages;
      tables_.header->run_lock.show_progress();
    }
    const PageIndex counted = tables_.header->in_use_pages.load();
    if (counted != in_use) return corrupt("{} pages are in use, not {}", in_use, counted);
    return {};
  }

  [[nodiscard]] Result<> check_tags(PageIndex head, Tag tag) const {
    const PageKind kind = kind_of(tag);
    const PageIndex pages = pages_of(tag);
    for (PageIndex distance = 0; distance < pages; ++distance) {
      Tag expected = distance == 0 ? make_tag(kind, pages) : Tag::interior;
      if (kind == PageKind::slab) expected = make_tag(kind, pages, class_of(tag), distance);
      if (kind == PageKind::free_head && distance > 0 && distance == pages - 1) {
        expected = make_tag(PageKind::free_tail, pages);
      }
      const Page& page = tables_.pages[head + distance];
      if (page.tag.load() != expected ||
          (page.keeper.load() != Keeper::not_a_slab) != is_slab_head(expected)) {
        return corrupt("page {} does not match the run at page {}", head + distance, head);
      }
    }
    return {};
  }

  Result<> check_used(PageIndex head, Tag tag) {
    if (central_.runs().crosses_piece(head, pages_of(tag))) {
      return corrupt("the run at page {} crosses a multiple of piece_size", head);
    }
    if (kind_of(tag) == PageKind::run) {
      return check_state(head, bytes_of(head), tables_.pages[head].state.load());
    }
    if (kind_of(tag) != PageKind::slab) return corrupt("page {} starts no run", head);

    const Slab slab = Slab::at(tables_, head, tag);
    if (slab.size_class >= slab_class_count || slab.block_size != class_sizes[slab.size_class] ||
        slab.capacity == 0 || slab.pages > longest_slab(slab.block_size)) {
      return corrupt("the slab at page {} has an impossible shape", head);
    }
    const Keeper keeper = tables_.pages[head].keeper.load();
    if (keeper != Keeper::nobody && !is_accounted(owner_of(keeper), head)) {
      return corrupt("the slab at page {} is kept by no member", head);
    }
    for (unsigned block = 0; block < slab.capacity; ++block) {
      const BlockState state = slab.states[block].load();
      if (kind_of(state) == StateKind::cached) {
        return corrupt("the small block at offset {} is marked as a run", slab.offset_of(block));
      }
      PINPOOL_TRY(check_state(head, slab.offset_of(block), state));
    }
    return {};
  }

  /// Both are set before a state or keeper names the owner, and cleared only under the lock.
  [[nodiscard]] bool is_accounted(Owner owner, PageIndex head) const noexcept {
    return central_.members().has_record(owner) && tables_.visitors(head).test(owner);
  }

  Result<> check_state(PageIndex head, std::uint64_t offset, BlockState state) {
    if (state == BlockState::free || state == owned_by(pool_owner)) return {};
    if (kind_of(state) != StateKind::owned && kind_of(state) != StateKind::cached) {
      return check_other_(offset, state);
    }
    if (!is_accounted(index_of(state), head)) {
      return corrupt("the block at offset {} belongs to record {}, which knows nothing of it",
                     offset, index_of(state));
    }
    return {};
  }

  [[nodiscard]] Result<> check_bins() const {
    const Header& header = *tables_.header;
    for (unsigned word = 0; word < core::word_bits; ++word) {
      const bool occupied = word < bin_words && header.occupied_bins[word].load() != 0;
      if (occupied != ((header.occupied_bin_words.load() >> word & 1U) != 0)) {
        return corrupt("the summary of the bins is wrong");
      }
    }
    const FreeRuns& runs = central_.runs();
    std::size_t listed = 0;
    for (unsigned bin = runs.next_occupied(0); bin < bin_count; bin = runs.next_occupied(bin + 1)) {
      PageIndex previous = no_page;
      PageIndex run = runs.first_in(bin);
      do {
        // A wrong back link also ends any cycle.
        if (runs.length_at(run) == 0 || FreeRuns::bin_for(runs.length_at(run)) != bin ||
            tables_.pages[run].previous.load() != previous) {
          return corrupt("bin {} lists page {}, which is no free run of its size", bin, run);
        }
        ++listed;
        previous = std::exchange(run, tables_.pages[run].next.load());
      } while (run != no_page);
    }
    if (listed != free_runs_) return corrupt("{} of {} free runs are listed", listed, free_runs_);
    return {};
  }

  CentralHeap& central_;
  const Tables& tables_;
  const StateCheck& check_other_;
  PageIndex size_;
  std::size_t free_runs_ = 0;
};

}  // namespace

Result<> check(CentralHeap& central, const StateCheck& check_other) {
  auto guard = central.lock();
  PINPOOL_TRY(guard);
  return Checker(central, check_other).run();
}

}  // namespace pinpool::heap
