// The allocator of a pool: size-class slabs with thread caches, over runs of pages in
// segregated-fit free lists as in TLSF. All bookkeeping is out of band, in shared memory, and holds
// only offsets.
//
//     thread_cache.hpp  the fast paths: a thread's own slabs and stacks of free blocks
//     heap.hpp          the slow paths, and the checks of arguments
//     central_heap.hpp  what the members share: partial slabs (page_sets.hpp) and free runs
//     residency.hpp     growth, trimming and anchors
//     tables.hpp        the layout in shared memory
//
// Any member may be killed at any instruction. One state word for each block says whose it is
// (block_state.hpp). Changes of runs go through an undo log (journal.hpp), under a lock that can be
// taken from a dead holder (member_lock.hpp). Dirty bits tell the sweep after a death which regions
// to repair (sweep.hpp).
#pragma once

#include <pinpool/result.hpp>

#include <functional>

#include "heap/asan_shadow.hpp"
#include "heap/central_heap.hpp"
#include "heap/exact_blocks.hpp"
#include "heap/residency.hpp"
#include "heap/thread_cache.hpp"

namespace pinpool::heap {

/// One member's allocator. It serves what the fast paths in thread_cache.hpp refuse: it checks the
/// arguments, refills the thread caches, and finds space when there seems to be none.
class Heap {
 public:
  /// `base` is the address of offset 0, and is never dereferenced. Unless `window` is empty, only
  /// its addresses are handed out.
  Heap(const Tables& tables, std::byte* base, core::Range window, bool is_host_memory,
       Members& members, Backing& backing, Upkeep upkeep);

  /// The largest alignment that a block can have. Every member maps the heap at a multiple of it,
  /// unless the pool is a window.
  static std::size_t base_alignment(const Geometry& geometry) noexcept;

  Result<void*> allocate(std::size_t size, std::size_t alignment, Lifetime lifetime);
  /// Allocates, and waits up to `timeout` for space. Before each sleep and before giving up it
  /// calls `may_wait`, which gives the urgency of the next attempt, or an error that ends the call.
  Result<void*> allocate(std::size_t size, std::size_t alignment, Lifetime lifetime,
                         Timeout timeout, const std::function<Result<Urgency>()>& may_wait = {},
                         Timeout longest_sleep = forever);
  /// Makes only the first attempt of allocate() with a timeout. Null if there is no space.
  Result<void*> allocate_if_room(std::size_t size, std::size_t alignment, Lifetime lifetime);
  Result<void*> reallocate(void* block, std::size_t size);
  Result<> free(void* block);
  /// Like free(), but gives false instead of building an error.
  bool try_free(void* block) noexcept {
    if (defers_frees()) [[unlikely]] {
      return upkeep_.defer_free(block);
    }
    return shadow_.is_on() ? poison_and_free(block) : free_without_poisoning(block);
  }

  // Frees that must wait for a GPU.

  /// While this is on, the fast paths refuse every free, and try_free() passes it to the Upkeep.
  void set_defers_frees(bool defers) noexcept;
  [[nodiscard]] bool defers_frees() const noexcept { return defers_frees_.load(); }
  /// Ends an owned block's life, and keeps its memory from reuse until free_set_aside(). Gives its
  /// size, or 0 if no block is owned there.
  std::size_t set_aside(void* block) noexcept;
  void free_set_aside(void* block) noexcept;

  Result<std::size_t> block_size(const void* block);
  /// The offset at which the block that contains `offset` would start. Unlike
  /// heap::start_of_block(), it also finds exact blocks.
  [[nodiscard]] std::uint64_t start_of_block(std::uint64_t offset) const noexcept;
  /// Returns to the central heap what the calling thread has cached, and what departed members had.
  Result<> flush_caches(Urgency urgency = Urgency::at_once);
  /// Flushes the caches of this member's threads, except for threads that are in the heap just now.
  void revoke_thread_caches() noexcept;
  [[nodiscard]] core::SharedBits caching_members() const noexcept {
    return core::SharedBits(tables().header->caching_members.data());
  }

  /// Finds a block that a member or the pool owns, and fails for any other address. `action` names
  /// the caller's purpose in the error.
  [[gnu::always_inline]] Result<BlockView> find_owned(const void* block, const char* action) const {
    BlockView seen = observe(tables(), offset_of(block));
    if (kind_of(seen.state) != StateKind::owned) [[unlikely]] {
      return refuse(block, seen.state, action);
    }
    return seen;
  }
  /// Gives an owned block to `owner`, which is this member or the pool. After that, no reclaim of
  /// another member can take the block. A block that changes owner becomes Lifetime::raw.
  Result<BlockView> transfer(const void* block, MemberIndex owner, const char* action);
  /// Gives the block at `offset` Lifetime::raw. False unless `owner` owns a block there.
  [[nodiscard]] bool make_raw(std::uint64_t offset, MemberIndex owner) const noexcept;

  [[nodiscard]] std::uint64_t offset_of(const void* address) const noexcept {
    return reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_);
  }
  [[nodiscard]] std::byte* base() const noexcept { return base_; }
  [[nodiscard]] std::size_t size() const noexcept { return bytes_of(tables().size_pages()); }
  /// The addresses that users know as the pool, and from which their offsets count. For a window
  /// they exclude lead() and the rest of the last page.
  [[nodiscard]] core::Range usable() const noexcept {
    return core::Range::of({base_ + lead_, size() - unusable_});
  }
  /// How many bytes after base() a window begins. 0 for other kinds of pool.
  [[nodiscard]] std::size_t lead() const noexcept { return lead_; }
  /// The size to which usable() can grow.
  [[nodiscard]] std::size_t max_size() const noexcept {
    return tables().geometry.max_size - unusable_;
  }
  /// Null unless the pool is a window.
  [[nodiscard]] ExactBlocks* exact_blocks() const noexcept { return exact_blocks_.get(); }
  [[nodiscard]] const Tables& tables() const noexcept { return central_.tables(); }
  [[nodiscard]] CentralHeap& central() noexcept { return central_; }
  [[nodiscard]] Residency& residency() noexcept { return residency_; }
  [[nodiscard]] const Shadow& shadow() const noexcept { return shadow_; }
  [[nodiscard]] Shadow& shadow() noexcept { return shadow_; }
  /// The slot of the thread caches. Open it before the first allocation, and close it before the
  /// member leaves.
  [[nodiscard]] process::ThreadSlot& slot() noexcept { return slot_; }

 private:
  struct Order {
    std::size_t size;
    std::size_t alignment;
    Lifetime lifetime;
    Urgency urgency = Urgency::at_once;
  };

  /// The calling thread's cache, which is made at first use. Needs a SlowPathGuard.
  Result<ThreadCache*> thread_cache();
  /// Adopts a partial slab, or else creates one. Null if there is no space.
  Result<Run*> obtain_slab(ThreadCache& cache, unsigned size_class);
  Result<> give_slab_to(Run& slab, ThreadCache& cache) noexcept;
  void add_spare_slab(ThreadCache& cache, unsigned size_class);
  /// Gives null if there is no space, as do allocate_*() and grow_and_retry() below.
  [[gnu::always_inline]] Result<void*> try_allocate(const Order& order);
  [[gnu::always_inline]] Result<void*> allocate_without_redzone(const Order& order);
  [[gnu::cold]] Result<void*> allocate_with_redzone(Order order);
  Result<void*> allocate_in_window(Order order);
  /// After an `attempt` that has failed or found no space: retries if the Upkeep may have made
  /// room, and turns a null block into the error for a full pool.
  [[gnu::cold]] Result<void*> make_room_or_fail(const Order& order, Result<void*> attempt);
  /// If `attempt` has found no space in a pool that cannot grow, evicts and retries.
  [[gnu::cold]] Result<void*> evict_and_retry(const Order& order, Result<void*> attempt);
  [[gnu::always_inline]] Result<void*> try_allocate_or_evict(const Order& order);
  bool free_without_poisoning(void* block) noexcept;
  [[gnu::cold]] bool poison_and_free(void* block) noexcept;
  Result<void*> move_or_resize(const BlockLocation& location, std::size_t size, Lifetime lifetime);
  Result<void*> allocate_small(unsigned size_class, const Order& order);
  [[gnu::always_inline]] Result<void*> allocate_run(RunRequest request, const Order& order);
  Result<Run*> grow_and_retry(RunRequest request, Urgency urgency,
                              const std::function<Result<Run*>()>& attempt);
  Result<bool> resize_in_place(const BlockLocation& location, std::size_t size);
  [[nodiscard]] bool uses_slabs() const noexcept { return tables().geometry.use_slabs != 0; }
  [[nodiscard, gnu::always_inline]] Result<> check_request(std::size_t size,
                                                           std::size_t alignment) const;
  tl::unexpected<Error> exhausted(const Order& order);
  [[gnu::cold]] tl::unexpected<Error> refuse(const void* block, BlockState state,
                                             const char* action) const;

  Upkeep upkeep_;
  CentralHeap central_;
  Residency residency_;
  std::byte* base_;
  std::size_t lead_ = 0;
  std::size_t unusable_ = 0;
  std::unique_ptr<ExactBlocks> exact_blocks_;
  Shadow shadow_;
  std::atomic<bool> defers_frees_ = false;
  std::atomic<std::uint64_t> last_thread_serial_ = 0;
  process::ThreadSlot slot_;
};

/// Refuses an alignment that is neither 0 nor a power of two.
Result<> check_alignment(std::size_t alignment);

}  // namespace pinpool::heap
