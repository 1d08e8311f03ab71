#include "backends/io_uring/table_removal.hpp"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>

#include "backends/io_uring/buffer_table.hpp"
#include "backends/io_uring/late_refunds.hpp"
#include "os/cancellation.hpp"
#include "os/signals.hpp"

// glibc's other name for clone(), which ThreadSanitizer would take for a fork.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" int __clone(int (*)(void*), void* stack, int flags, void* argument, ...);

namespace pinpool::uring {
namespace {

/// A status flag that means nothing for a ring.
constexpr int abandoned_flag = O_APPEND;

struct Removal {
  int ring;
  int error = ETIMEDOUT;
  alignas(16) std::array<std::byte, std::size_t{64} << 10U> stack;
};

/// The helper process's whole life. It shares the memory of its suspended parent, so it makes only
/// raw system calls.
__attribute__((no_sanitize("address", "thread"))) int unregister_or_die(void* argument) {
  Removal& removal = *static_cast<Removal*>(argument);
  sigevent death{};
  death.sigev_notify = SIGEV_SIGNAL;
  death.sigev_signo = SIGKILL;
  const itimerspec limit{.it_interval = {}, .it_value = {.tv_sec = 1, .tv_nsec = 0}};
  int timer = 0;
  if (::syscall(SYS_timer_create, CLOCK_MONOTONIC, &death, &timer) != 0 ||
      ::syscall(SYS_timer_settime, timer, 0, &limit, nullptr) != 0 ||
      ::syscall(SYS_io_uring_register, removal.ring, IORING_UNREGISTER_BUFFERS, nullptr, 0) != 0) {
    removal.error = errno;
  } else {
    removal.error = 0;
  }
  return 0;
}

/// Only a signal ends the kernel's wait, and the program owns every handler. So the call is made by
/// a process that a timer can kill. It has no exit signal, which hides it from the program's
/// wait(), and it shares the file descriptors, so that its end closes none.
int remove_table_in_helper(int ring) noexcept {
  const std::unique_ptr<Removal> removal(new (std::nothrow) Removal);
  if (!removal) return ENOMEM;
  removal->ring = ring;
  const os::NoCancel no_cancel;
  const os::SignalsBlocked blocked;  // The helper must run none of the handlers.
  const pid_t helper = __clone(unregister_or_die, std::to_address(removal->stack.end()),
                               CLONE_VM | CLONE_FILES | CLONE_VFORK, removal.get());
  if (helper < 0) {
    removal->error = errno;
  } else {
    TEMP_FAILURE_RETRY(::waitpid(helper, nullptr, static_cast<int>(__WCLONE)));
  }
  return removal->error;
}

}  // namespace

int remove_table(int ring) noexcept {
  return releases_in_order() ? remove_table_in_helper(ring) : destroy_table(ring);
}

void set_table_abandoned(int ring, bool is_abandoned) noexcept {
  const int flags = ::fcntl(ring, F_GETFL);
  if (flags >= 0 && ((flags & abandoned_flag) != 0) != is_abandoned)
    ::fcntl(ring, F_SETFL, flags ^ abandoned_flag);
}

bool is_table_abandoned(int ring) noexcept {
  const int flags = ::fcntl(ring, F_GETFL);
  return flags >= 0 && (flags & abandoned_flag) != 0;
}

}  // namespace pinpool::uring
