#pragma once

#include <pinpool/result.hpp>

#include <functional>

#include "heap/central_heap.hpp"
#include "heap/exact_blocks.hpp"
#include "heap/residency.hpp"
#include "heap/shadow.hpp"
#include "heap/thread_cache.hpp"

namespace pinpool::heap {

/// Allocation as one member sees it, behind the fast paths in thread_cache.hpp: this checks the
/// arguments, refills the caches, and finds room when there seems to be none.
class Heap {
 public:
  /// `base` is only ever added to offsets. `recover` has the slabs of dead members given back.
  /// Unless `window` is empty, only those addresses are handed out.
  Heap(const Tables& tables, std::byte* base, core::Range window, bool is_host_memory,
       Members& members, Backing& backing, std::function<Result<>()> recover);

  /// The largest alignment on offer. Every member maps the heap at a multiple of it, unless it is a
  /// window.
  static std::size_t base_alignment(const Geometry& geometry) noexcept;

  Result<void*> allocate(std::size_t size, std::size_t alignment);
  /// Waits for room.
  Result<void*> allocate(std::size_t size, std::size_t alignment, Timeout timeout);
  Result<void*> reallocate(void* block, std::size_t size);
  Result<> free(void* block);
  /// free() without the error.
  bool try_free(void* block) noexcept {
    return shadow_.is_on() ? hide_and_free(block) : free_unmarked(block);
  }
  Result<std::size_t> block_size(const void* block);
  /// Where the block around `offset` would start. It knows the exact blocks too.
  [[nodiscard]] std::uint64_t start_of_block(std::uint64_t offset) const noexcept;
  /// Gives back what the calling thread keeps and what dead members kept.
  Result<> gather();

  /// A live block that some record owns. `action` names the caller's purpose in the error.
  [[gnu::always_inline]] Result<Sighting> find_owned(const void* block, const char* action) const {
    Sighting seen = observe(tables(), offset_of(block));
    if (kind_of(seen.state) != StateKind::owned) [[unlikely]] {
      return refuse(block, seen.state, action);
    }
    return seen;
  }
  /// `owner` is this member, or the pool. Either way, no reclaim of another can take the block.
  Result<Place> transfer(const void* block, Owner owner, const char* action);

  [[nodiscard]] std::uint64_t offset_of(const void* address) const noexcept {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_);
  }
  [[nodiscard]] std::byte* base() const noexcept { return base_; }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_of(tables().size_pages()); }
  /// What users know as the pool, and count their offsets in. A window's lacks the lead, and the
  /// rest of its last page.
  [[nodiscard]] core::Range usable() const noexcept {
    return core::Range::of({base_ + lead_, size() - unusable_});
  }
  /// How far a window begins behind base(). Otherwise 0.
  [[nodiscard]] std::size_t lead() const noexcept { return lead_; }
  /// Of usable().
  [[nodiscard]] std::size_t max_size() const noexcept {
    return tables().geometry.max_size - unusable_;
  }
  /// Null unless it is a window.
  [[nodiscard]] ExactBlocks* exact_blocks() const noexcept { return exact_blocks_.get(); }
  [[nodiscard]] const Tables& tables() const noexcept { return central_.tables(); }
  [[nodiscard]] CentralHeap& central() noexcept { return central_; }
  [[nodiscard]] Residency& residency() noexcept { return residency_; }
  [[nodiscard]] const Shadow& shadow() const noexcept { return shadow_; }
  /// Open it before the first allocation, and close it before leaving.
  [[nodiscard]] process::ThreadSlot& slot() noexcept { return slot_; }

 private:
  Result<ThreadCache*> thread_cache();
  /// Null if there is no room.
  Result<Run*> obtain_slab(ThreadCache& cache, unsigned size_class);
  Result<> hand_over(Run& slab, ThreadCache& cache) noexcept;
  void add_spare_slab(ThreadCache& cache, unsigned size_class);
  [[gnu::always_inline]] Result<void*> allocate_unmarked(std::size_t size, std::size_t alignment);
  [[gnu::cold]] Result<void*> allocate_with_red_zone(std::size_t size, std::size_t alignment);
  Result<void*> allocate_in_window(std::size_t size, std::size_t alignment);
  bool free_unmarked(void* block) noexcept;
  [[gnu::cold]] bool hide_and_free(void* block) noexcept;
  Result<void*> move_or_resize(const Place& place, std::size_t size);
  Result<void*> allocate_small(unsigned size_class);
  [[gnu::always_inline]] Result<void*> allocate_run(RunRequest request, std::size_t size);
  /// `attempt` gives null if there is no room.
  Result<Run*> make_room_and_retry(RunRequest request, std::size_t size,
                                   const std::function<Result<Run*>()>& attempt);
  Result<bool> resize_in_place(const Place& place, std::size_t size);
  [[nodiscard]] bool uses_slabs() const noexcept { return tables().geometry.use_slabs != 0; }
  [[nodiscard, gnu::always_inline]] Result<> check_request(std::size_t size,
                                                           std::size_t alignment) const;
  tl::unexpected<Error> exhausted(std::size_t size, RunRequest request);
  [[gnu::cold]] tl::unexpected<Error> refuse(const void* block, BlockState state,
                                             const char* action) const;

  CentralHeap central_;
  Residency residency_;
  std::byte* base_;
  std::size_t lead_ = 0;
  std::size_t unusable_ = 0;
  std::unique_ptr<ExactBlocks> exact_blocks_;
  Shadow shadow_;
  std::function<Result<>()> recover_;
  std::atomic<std::uint64_t> last_thread_serial_ = 0;
  process::ThreadSlot slot_;
};

}  // namespace pinpool::heap
