// The calls that copy the process or move it to other namespaces.
//
// A signal handler may fork while its thread is within the library. The heap cannot be copied then,
// and a child that returned from the handler would finish a change to its parent's bookkeeping. So
// that fork fails with EAGAIN. Blocking signals in each allocation would make it ten times slower.

#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdarg>

#include "os/kernel_constants.hpp"
#include "os/signals.hpp"
#include "preload/heap_forks.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"
#include "preload/page_calls.hpp"
#include "preload/thread_marks.hpp"
#include "process/fork.hpp"

namespace pinpool::preload {
namespace {

using process::ForkHandler;

struct Handlers {
  ForkHandler* prepare;
  ForkHandler* in_parent;
  ForkHandler* in_child;
};

// Filled by the library's constructors.
constinit std::array<Handlers, 8> own_handlers{};
constinit std::size_t own_count = 0;

// Both last from before a fork until after it.
constinit thread_local bool skips_handlers = false;
constinit thread_local sigset_t signal_mask{};

void run_each(ForkHandler* Handlers::* which) {
  const OwnCall own_call;
  for (std::size_t turn = 0; turn < own_count; ++turn) {
    const Handlers& each = own_handlers[which == &Handlers::prepare ? own_count - 1 - turn : turn];
    if (each.*which != nullptr) (each.*which)();
  }
}

void prepare_fork() {
  signal_mask = os::block_signals(os::Signals::asynchronous);
  // libc's own forks, as in forkpty, cannot be made to fail. Their child then gets no heap, and nor
  // do its own children.
  skips_handlers = OwnCall::is_within || has_skipped_handlers();
  if (!skips_handlers) run_each(&Handlers::prepare);
}

void finish_fork(ForkHandler* Handlers::* which) {
  if (!skips_handlers) run_each(which);
  os::restore_signals(signal_mask);
}

/// Runs a call that copies the process as fork does, but runs no handlers. If the child does not
/// return from the call, the call must finish the fork for it.
template <class Call>
auto fork_without_handlers(std::uint64_t flags, const Call& call) noexcept {
  const ForkWithoutHandlers fork((flags & CLONE_FILES) != 0);
  if (fork.error() != 0) errno = fork.error();
  const auto child = fork.error() != 0 ? -1 : call(fork);
  child == 0 ? fork.finish_in_child() : fork.finish_in_parent();
  return child;
}

/// Whether a word can be read. The kernel reads a new signal mask before it finds the request bad.
bool is_readable(long address) noexcept {
  const int saved_errno = errno;
  const long result =
      next().syscall(SYS_rt_sigprocmask, -1, address, nullptr, sizeof(std::uint64_t));
  return std::exchange(errno, saved_errno) == EINVAL && result != 0;
}

/// With its own TLS, a child can run none of the library's code.
constexpr bool needs_copy(std::uint64_t flags) noexcept {
  return (flags & (CLONE_VM | CLONE_SETTLS)) == 0;
}

/// The flags of a system call that makes a process or a thread. Empty for any other.
std::optional<std::uint64_t> clone_flags_of(long number, long first_argument) noexcept {
#ifdef SYS_fork
  if (number == SYS_fork) return 0;
#endif
  if (number == SYS_clone) return first_argument;
  // The flags are the first field of clone3's record.
  if (number == SYS_clone3 && is_readable(first_argument))
    return *std::bit_cast<const std::uint64_t*>(first_argument);
  return std::nullopt;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

extern "C" int __real_pinpool_first_atfork(ForkHandler*, ForkHandler*, ForkHandler*);

/// Collects the library's handlers, so that they run or are skipped together.
extern "C" int __wrap_pinpool_first_atfork(ForkHandler* prepare, ForkHandler* in_parent,
                                           ForkHandler* in_child) {
  own_handlers.at(own_count++) = {prepare, in_parent, in_child};
  if (own_count > 1) return 0;
  return __real_pinpool_first_atfork(
      prepare_fork, [] { finish_fork(&Handlers::in_parent); },
      [] { finish_fork(&Handlers::in_child); });
}

// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

/// A handler cannot make a fork fail, so a child that has no copy of the heap is ended here.
PINPOOL_INTERPOSED pid_t fork() noexcept {
  if (OwnCall::is_within || HeapLookup::is_within) {
    errno = EAGAIN;
    return -1;
  }
  const pid_t child = next().fork();
  if (!take_failure_of_copy() || child < 0) return child;
  if (child == 0) ::_exit(EXIT_FAILURE);
  (void)TEMP_FAILURE_RETRY(::waitpid(child, nullptr, 0));
  errno = ENOMEM;
  return -1;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.

// These three run no handlers of fork.
// NOLINTBEGIN(modernize-avoid-variadic-functions,clang-analyzer-security.VAList): glibc's are.

/// glibc has this from 2.34 on. A wheel is built on an older one, and may run on either.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
PINPOOL_INTERPOSED pid_t _Fork() noexcept {
  if (const auto call = next_optional().fork_without_handlers)
    return fork_without_handlers(0, [call](const ForkWithoutHandlers& /*fork*/) { return call(); });
  errno = ENOSYS;
  return -1;
}

PINPOOL_INTERPOSED int clone(int (*body)(void*), void* stack, int flags, void* argument,
                             ...) noexcept {
  std::va_list rest;
  va_start(rest, argument);
  std::array<void*, 3> words{};
  for (void*& word : words) word = va_arg(rest, void*);
  va_end(rest);
  if (!needs_copy(static_cast<unsigned>(flags)) || body == nullptr || stack == nullptr)
    return next().clone(body, stack, flags, argument, words[0], words[1], words[2]);
  make_stack_private(stack);
  struct Start {
    int (*body)(void*);
    void* argument;
    const ForkWithoutHandlers& fork;
  };
  const auto in_child = [](void* pointer) {
    const Start& start = *static_cast<Start*>(pointer);
    start.fork.finish_in_child();
    return start.body(start.argument);
  };
  return fork_without_handlers(static_cast<unsigned>(flags), [&](const ForkWithoutHandlers& fork) {
    Start start{body, argument, fork};
    return next().clone(in_child, stack, flags, &start, words[0], words[1], words[2]);
  });
}

PINPOOL_INTERPOSED long syscall(long number, ...) noexcept {
  std::va_list rest;
  va_start(rest, number);
  SystemCallArguments words{};
  for (long& word : words) word = va_arg(rest, long);
  va_end(rest);
  const auto call = [&](const auto&... /*fork*/) { return make_system_call(number, words); };
  const auto flags = clone_flags_of(number, words[0]);
  return flags && needs_copy(*flags) ? fork_without_handlers(*flags, call) : call();
}

// NOLINTEND(modernize-avoid-variadic-functions,clang-analyzer-security.VAList)

// Linux refuses some namespaces to a process with threads.

PINPOOL_INTERPOSED int unshare(int flags) noexcept {
  end_thread();
  return next().unshare(flags);
}

PINPOOL_INTERPOSED int setns(int file, int kinds) noexcept {
  end_thread();
  return next().setns(file, kinds);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace pinpool::preload
