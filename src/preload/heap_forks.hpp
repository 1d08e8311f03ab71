// Gives a child of fork its own copy of the heap that serves malloc.
#pragma once

#include <csignal>

namespace pinpool::preload {

/// For the library's constructor.
void add_heap_fork_handlers();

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

/// Whether this process is a child that has not been given a copy of the heap.
bool has_skipped_handlers() noexcept;
/// Whether the calling thread's last fork could not copy the heap. Says so once.
bool take_failure_of_copy() noexcept;

}  // namespace pinpool::preload
