#include "os/thread.hpp"

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>

#include <climits>
#include <csignal>
#include <system_error>

#include "os/time.hpp"

namespace pinpool::os {

SysResult<std::thread> start_thread(const std::function<void()>& body) {
  sigset_t all;
  sigset_t previous;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &previous);
  SysResult<std::thread> thread;
  try {
    thread = std::thread(body);
  } catch (const std::system_error& error) {
    thread = tl::unexpected<int>(error.code().value());
  } catch (const std::bad_alloc&) {
    thread = tl::unexpected<int>(ENOMEM);
  }
  ::pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

std::size_t usable_cpus() noexcept {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

SysResult<> futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected,
                       std::chrono::nanoseconds timeout) noexcept {
  const timespec limit = to_timespec(timeout);
  if (::syscall(SYS_futex, &word, FUTEX_WAIT, expected, &limit) != 0 && errno == EINTR) {
    return last_errno();
  }
  return {};
}

void futex_wake_all(std::atomic<std::uint32_t>& word) noexcept {
  ::syscall(SYS_futex, &word, FUTEX_WAKE, INT_MAX);
}

}  // namespace pinpool::os
