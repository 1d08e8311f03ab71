#include "preload/heap_forks.hpp"

#include <ucontext.h>

#include "os/signals.hpp"
#include "preload/heap_state.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/scratch.hpp"
#include "process/fork.hpp"

namespace pinpool::preload {
namespace {

using runtime::ProcessHeap;

constexpr std::chrono::seconds longest_wait_for_gate{5};

constinit thread_local bool has_copy_failed = false;

/// A coroutine or a signal handler may fork on a stack from malloc, which its child needs at once.
/// A stack cannot be replaced while it is in use, so that is done from another. Needs `fork_gate`.
void make_own_stack_private() noexcept {
  static constinit std::span<std::byte> stack;
  static constinit std::array<std::byte, 64_KiB> other_stack{};
  stack = the_heap.load()->block_around(__builtin_frame_address(0));
  if (stack.empty()) return;
  ucontext_t here{};
  ucontext_t there{};
  ::getcontext(&there);
  ::sigfillset(&there.uc_sigmask);
  there.uc_stack = {.ss_sp = other_stack.data(), .ss_flags = 0, .ss_size = other_stack.size()};
  there.uc_link = &here;
  ::makecontext(&there, [] { make_private(stack, HasWriters::yes); }, 0);
  ::swapcontext(&here, &there);
}

void before_fork() noexcept {
  end_thread();  // Python warns of a fork in a process with threads.
  ::pthread_rwlock_wrlock(&fork_gate);
  if (the_heap != nullptr) make_own_stack_private();
}

void note_failure_of_copy() noexcept {
  has_copy_failed = the_heap != nullptr && the_heap.load()->has_copy_failed();
}

void in_parent_of_fork() noexcept {
  note_failure_of_copy();
  ::pthread_rwlock_unlock(&fork_gate);
}

void in_child_of_fork() noexcept {
  note_failure_of_copy();
  fork_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  if (has_own_heap != nullptr) *has_own_heap = true;
}

}  // namespace

void add_heap_fork_handlers() {
  process::add_fork_handlers(before_fork, in_parent_of_fork, in_child_of_fork);
}

ForkWithoutHandlers::ForkWithoutHandlers(bool shares_descriptors) noexcept
    : signal_mask_(os::block_signals(os::Signals::asynchronous)),
      shares_descriptors_(shares_descriptors),
      error_(OwnCall::is_within ? EAGAIN : 0) {
  if (error_ != 0 || the_heap == nullptr || !*has_own_heap) return;
  const QuietCall quiet;
  // A signal handler may have interrupted the next allocator, for which the gate's holder waits.
  const timespec limit{.tv_sec = ::time(nullptr) + longest_wait_for_gate.count(), .tv_nsec = 0};
  has_copy_ = ::pthread_rwlock_timedwrlock(&fork_gate, &limit) == 0;
  if (!has_copy_) {
    error_ = EAGAIN;
    return;
  }
  open_scratch();
  make_own_stack_private();
  keep_scratch();
  ProcessHeap::before_fork();
  stop_filling_scratch();
  if (the_heap.load()->has_copy_failed()) error_ = ENOMEM;
}

void ForkWithoutHandlers::finish_in_parent() const noexcept {
  if (has_copy_) {
    const QuietCall quiet;
    ProcessHeap::after_fork();
    ::pthread_rwlock_unlock(&fork_gate);
  }
  os::restore_signals(signal_mask_);
}

void ForkWithoutHandlers::finish_in_child() const noexcept {
  if (has_copy_) {
    const QuietCall quiet;
    the_heap.load()->take_copies_without_handlers(shares_descriptors_);
  }
  os::restore_signals(signal_mask_);
}

bool has_skipped_handlers() noexcept { return has_own_heap != nullptr && !*has_own_heap; }

bool take_failure_of_copy() noexcept { return std::exchange(has_copy_failed, false); }

}  // namespace pinpool::preload
