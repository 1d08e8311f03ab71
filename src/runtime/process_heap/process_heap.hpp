#pragma once

#include "core/mutex.hpp"
#include "runtime/process_heap/heap_copy.hpp"
#include "runtime/process_heap/heap_trimmer.hpp"

namespace pinpool::runtime {

/// A malloc-like allocator over a list of shared pools that grows geometrically. This process is
/// their one member. The list is append-only, so lookups take no lock. A child of fork gets a
/// private copy of the live blocks (HeapCopy), as it would of malloc's memory.
class ProcessHeap {
 public:
  /// Never destroyed, since programs free memory in their own destructors.
  static ProcessHeap& instance();

  // In process_heap.cpp.

  Result<> set_options(const PoolOptions& options);
  Result<void*> allocate(std::size_t size, std::size_t alignment);
  Result<void*> reallocate(void* block, std::size_t size);
  Result<> free(void* block, MayStartThreads may_start = MayStartThreads::yes);
  /// The usable size of the live block that starts at an address. Takes no lock.
  [[nodiscard]] std::optional<std::size_t> size_of(const void* block) const noexcept;
  /// Whether a range lies in one of the pools, and not in an inherited copy. Takes no lock.
  [[nodiscard]] bool is_in_one_pool(std::span<const std::byte> range) const noexcept {
    const detail::PoolState* pool = pool_of(range.data());
    return pool != nullptr && pool == pool_of(&range.back());
  }

  // In process_heap_pages.cpp, for a heap that stands in for malloc.

  /// From now on the heap keeps no thread, and a child that has skipped the handlers of fork gets
  /// none of its pages. Call it before the first allocation.
  void serve_malloc() noexcept;
  /// Notes that the program may protect or lock pages of its blocks. A free must then undo both,
  /// and a fork must copy the protections.
  void expect_page_settings() noexcept { has_page_settings_ = true; }
  /// Does to whole pages of a block what MADV_DONTNEED does to private memory.
  void zero_pages(std::span<std::byte> pages) const noexcept;
  /// Replaces pages of a block by private memory, so that the program may remap them. Their pool
  /// then counts as shared no longer, since its file has other bytes. Allocate no more afterwards.
  /// With `has_writers`, they become a private view of the file, which cannot be remapped in turn.
  Result<> make_private(core::Range pages, bool has_writers);
  /// Ends the thread that delays a trim, if there is one.
  void end_thread() noexcept { trimmer_.end_thread(); }
  [[nodiscard]] bool has_private_pages() const noexcept { return has_private_pages_; }
  /// The pages of the live block around an address in a pool. Empty for any other address.
  [[nodiscard]] std::span<std::byte> block_around(const void* address) const noexcept;

  // In process_heap_fork.cpp.

  /// Whether the latest fork has left its child without some of the blocks.
  [[nodiscard]] bool has_copy_failed() const noexcept { return has_copy_failed_; }
  /// The handlers of pthread_atfork. Copying the heap is slow, so it is done here, before fork
  /// takes the StateLock, and not in a ForkHook.
  static void before_fork() noexcept;
  static void after_fork() noexcept;
  /// In place of after_fork() and of all hooks, in a child that runs no handlers. It allocates and
  /// frees nothing. The child must leave its later requests to another allocator.
  void take_copies_without_handlers(bool shares_descriptors) noexcept;

 private:
  static constexpr std::size_t most_pools = 24;

  [[nodiscard]] HeapTrimmer::Pools pools() const noexcept {
    return std::span(pools_).first(count_);
  }
  [[nodiscard]] detail::PoolState* pool_of(const void* block) const noexcept;
  Result<void*> allocate_in_any_pool(std::size_t size, std::size_t alignment);
  /// Chooses the next pool's max_size. A pool reserves that much address space for good, so under
  /// `ulimit -v` the heap takes only a quarter by default, and leaves the rest to malloc.
  [[nodiscard]] Result<std::size_t> choose_reserve(std::size_t needed) const;
  /// Adds a pool and allocates from it before other threads can see it, so that they cannot fill it
  /// first. The caller holds `growing`.
  Result<void*> add_pool_for(std::size_t size, std::size_t alignment);
  Result<> free_inherited(void* block);
  /// The copy from a parent that has a live block at an address, or null.
  [[nodiscard]] const HeapCopy* copy_with(const void* block) const noexcept;
  void undo_page_settings(void* block, std::size_t size) const noexcept;
  /// If a block has private pages, ends its life for good, so that its addresses are never reused.
  bool retire_if_private(detail::PoolState& pool, core::Range block);

  void copy_for_child() noexcept;
  /// In the child: replaces each pool's shared mapping with the copy that the parent made.
  void take_copies() noexcept;
  /// In the child: starts an empty heap, and keeps the copies so that their blocks can be freed.
  /// Must run after the pools' own fork hooks.
  void leave_parents_pools() noexcept;

  static inline constinit std::atomic<ProcessHeap*> made = nullptr;
  /// Held while a pool is added or pages are made private, and throughout a fork.
  static inline constinit core::Mutex<core::LockRank::heap_growth> growing;

  PoolOptions options_;
  bool serves_malloc_ = false;
  std::atomic<bool> has_page_settings_ = false;
  std::atomic<bool> has_private_pages_ = false;
  core::RangeList private_pages_;  // Guarded by `growing`.
  bool has_copy_failed_ = false;
  // `pools_` and `count_` change under the StateLock, and are read without it. A pool is stored
  // before the increment of `count_` that publishes it.
  std::array<std::shared_ptr<detail::PoolState>, most_pools> pools_;
  std::atomic<std::size_t> count_ = 0;
  std::atomic<std::size_t> last_served_ = 0;
  HeapTrimmer trimmer_{[this] { return pools(); }};
  std::vector<HeapCopy> inherited_;  // Changes only while a child has its one thread.
  std::array<std::optional<HeapCopy>, most_pools> copies_;  // During a fork, or if kept.
  bool keeps_copies_ = false;                               // As if they were in `inherited_`.
  process::ForkHook in_child_{[this] { take_copies(); }};
  process::ForkHook child_ready_{[this] { leave_parents_pools(); },
                                 process::ForkStage::child_ready};
};

}  // namespace pinpool::runtime
