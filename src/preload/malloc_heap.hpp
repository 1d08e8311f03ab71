// The process heap, as far as it is safe to use from within malloc. Whatever it declines goes to
// the next allocator.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "os/signals.hpp"

namespace pinpool::preload {

enum class Work { own_call, lookup };

/// Marks the calling thread as doing some work, for its scope. Its signal handlers see that too.
template <Work work>
class ThreadMark {
 public:
  ThreadMark() noexcept : was_within_(std::exchange(is_within, true)) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ThreadMark(const ThreadMark&) = delete;
  ThreadMark& operator=(const ThreadMark&) = delete;
  ~ThreadMark() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    is_within = was_within_;
  }

  static inline constinit thread_local bool is_within [[gnu::tls_model("initial-exec")]] = false;

 private:
  bool was_within_;
};

/// Within the library, whose own memory must not come from the heap: the thread may hold any of its
/// locks.
using OwnCall = ThreadMark<Work::own_call>;
/// Reading the heap's pools, which the handlers of fork destroy in a child.
using Lookup = ThreadMark<Work::lookup>;

/// The least size that the heap serves. None is so large until the library's constructor has run.
inline constinit std::atomic<std::size_t> min_size = SIZE_MAX;

[[gnu::always_inline]] inline bool is_large(std::size_t size) noexcept {
  return size >= min_size.load(std::memory_order_relaxed);
}
/// All blocks of the heap begin on a page, which rules out most others at no cost.
[[gnu::always_inline]] inline bool may_be_in_heap(const void* block) noexcept {
  return reinterpret_cast<std::uintptr_t>(block) % 4096 == 0 && block != nullptr;
}

// None of these changes errno.

/// Null if the heap declines.
void* try_allocate(std::size_t size, std::size_t alignment) noexcept;
/// For a block of the heap. Null, with the block as it was, if the heap declines.
void* try_reallocate(void* block, std::size_t size) noexcept;
/// False if the block is the next allocator's. `caller` is the return address of `free`, or null.
bool try_free(void* block, const void* caller) noexcept;
/// Empty if the block is the next allocator's.
std::optional<std::size_t> size_in_heap(const void* block) noexcept;

/// Whether the program has a range from the heap, which has not come from a parent. The next four
/// calls need such a range.
bool is_shared_memory(std::span<std::byte> range) noexcept;
void zero_pages(std::span<std::byte> pages) noexcept;
/// Notes that the program protects or locks pages.
void expect_page_settings() noexcept;
/// Whether other threads may write to pages during a call.
enum class HasWriters : bool { no, yes };
/// For pages that the program treats in a way that shared ones cannot follow. This ends all
/// sharing.
void make_private(std::span<std::byte> pages, HasWriters has_writers = HasWriters::no) noexcept;
bool has_private_pages() noexcept;
/// For a stack on which a child of clone is to start.
void make_stack_private(const void* top) noexcept;

/// Gives a copy of the heap to a child that runs no handlers of fork. Construct it just before that
/// fork. It does not enter the next allocator, which a signal handler may have interrupted.
class ForkWithoutHandlers {
 public:
  explicit ForkWithoutHandlers(bool shares_descriptors) noexcept;
  /// The errno with which the fork must fail, or 0. Finish it all the same.
  [[nodiscard]] int error() const noexcept { return error_; }
  void finish_in_parent() const noexcept;
  void finish_in_child() const noexcept;

 private:
  sigset_t signal_mask_;
  bool shares_descriptors_;
  int error_;
  bool has_copy_ = false;
};

/// Returns the freed memory that the heap keeps for a moment, and ends the thread that would have.
void end_thread() noexcept;
/// Whether this process is a child that has not been given a copy of the heap.
bool has_skipped_handlers() noexcept;
/// Leaves all later requests to the next allocator.
void stop_serving(const char* cause) noexcept;
/// Whether the calling thread's last fork could not copy the heap. Says so once.
bool take_failure_of_copy() noexcept;

}  // namespace pinpool::preload
