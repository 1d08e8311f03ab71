// What malloc_heap.cpp and heap_forks.cpp share.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>

#include "preload/thread_marks.hpp"
#include "process/log.hpp"
#include "runtime/process_heap/process_heap.hpp"

namespace pinpool::preload {

inline constinit std::atomic<runtime::ProcessHeap*> the_heap = nullptr;
/// Lies in a page that any child finds zeroed, and that only the handlers of fork set again. A
/// child of _Fork or clone has skipped them, and must leave its parent's bookkeeping alone.
inline constinit bool* has_own_heap = nullptr;

/// Allocations hold this shared, and a fork exclusively: a block that was allocated after the
/// heap's copy would be missing in the child. An allocation never waits for it.
inline constinit pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

/// Keeps what a call of the malloc family must not change: errno, and a pending cancellation. It
/// also calls nothing of the program's, which may hold any lock.
class QuietCall {
 public:
  QuietCall() noexcept = default;
  QuietCall(const QuietCall&) = delete;
  QuietCall& operator=(const QuietCall&) = delete;
  ~QuietCall() { errno = errno_; }

 private:
  int errno_ = errno;
  OwnCall own_call_;
  os::NoCancel no_cancel_;
  process::NoLogCallback no_log_callback_;
};

}  // namespace pinpool::preload
