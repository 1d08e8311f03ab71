#include "os/thread.hpp"

#include <linux/futex.h>
#include <linux/membarrier.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <climits>
#include <system_error>
#include <utility>

#include "os/cancellation.hpp"
#include "os/signals.hpp"
#include "os/time.hpp"

namespace pinpool::os {
SysResult<std::thread> start_thread(const std::function<void()>& body) {
  const SignalsBlocked blocked;
  try {
    return std::thread(body);
  } catch (const std::system_error& error) {
    return tl::unexpected<int>(error.code().value());
  } catch (const std::bad_alloc&) {
    return tl::unexpected<int>(ENOMEM);
  }
}

void GuardedThread::join() const noexcept {
  const NoCancel no_cancel;
  ::pthread_join(handle, nullptr);
  ::munmap(area.data(), area.size());
}

SysResult<GuardedThread> start_guarded_thread(void* (*body)(void*), void* argument) noexcept {
  constexpr std::size_t guard = 64 << 10;  // A multiple of every page size.
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  std::size_t size = 0;
  ::pthread_attr_getstacksize(&attributes, &size);
  void* area = ::mmap(nullptr, size + 2 * guard, PROT_NONE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  int error = errno;
  pthread_t thread{};
  if (area != MAP_FAILED) {
    void* stack = static_cast<std::byte*>(area) + guard;
    ::pthread_attr_setstack(&attributes, stack, size);
    // Under mlockall(MCL_FUTURE), making the stack accessible would commit all of it.
    ::munlock(stack, size);
    const SignalsBlocked blocked;
    error = ::mprotect(stack, size, PROT_READ | PROT_WRITE) != 0
                ? errno
                : ::pthread_create(&thread, &attributes, body, argument);
    if (error != 0) ::munmap(area, size + 2 * guard);
  }
  ::pthread_attr_destroy(&attributes);
  if (error != 0) return tl::unexpected<int>(error);
  return GuardedThread{thread, {static_cast<std::byte*>(area), size + 2 * guard}};
}

void name_thread(const char* role) noexcept {
  std::array<char, 16> name{};
  const std::size_t used = thread_name_prefix.copy(name.data(), name.size());
  std::string_view(role).copy(&name[used], name.size() - used - 1);
  ::pthread_setname_np(::pthread_self(), name.data());
}

void sleep_for(std::chrono::nanoseconds duration) noexcept {
  timespec left = to_timespec(duration);
  while (::syscall(SYS_nanosleep, &left, &left) != 0 && errno == EINTR) {
  }
}

void run_on_threads(std::size_t threads, const std::function<void()>& work) {
  const NoCancel no_cancel;
  constexpr std::size_t most = 16;
  if (threads > 1) threads = std::min({threads, usable_cpus(), most});
  std::array<std::thread, most> helpers;
  for (std::size_t started = 1; started < threads; ++started) {
    auto helper = start_thread(work);
    if (!helper) break;  // The threads that we have do the rest.
    helpers.at(started) = std::move(*helper);
  }
  work();
  for (auto& helper : helpers) {
    if (helper.joinable()) helper.join();
  }
}

bool allow_process_barriers() noexcept {
  return ::syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void process_barrier() noexcept {
  bool has_asked = false;
  // After registration, membarrier fails only while the kernel is out of memory, or in a process
  // that has been restored from a dump, which must register anew.
  while (::syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) != 0 &&
         (errno == ENOMEM ||
          (errno == EPERM && !std::exchange(has_asked, true) && allow_process_barriers()))) {
    std::this_thread::yield();
  }
}

std::chrono::nanoseconds thread_cpu_time() noexcept {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

long involuntary_switches() noexcept {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

bool is_real_time() noexcept {
  const int policy = ::sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
  return policy == SCHED_FIFO || policy == SCHED_RR || policy == SCHED_DEADLINE;
}

std::size_t usable_cpus() noexcept {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  return static_cast<std::size_t>(CPU_COUNT(&allowed));
}

unsigned current_cpu() noexcept { return static_cast<unsigned>(::sched_getcpu() + 1); }

SysResult<> futex_wait(std::atomic<std::uint32_t>& word, std::uint32_t expected,
                       std::chrono::nanoseconds timeout) noexcept {
  const timespec limit = to_timespec(timeout);
  if (::syscall(SYS_futex, &word, FUTEX_WAIT, expected, &limit) != 0 && errno == EINTR) {
    return last_errno();
  }
  return {};
}

SysResult<bool> futex_wait_or_alarm(std::atomic<std::uint32_t>& word, std::uint32_t expected,
                                    std::atomic<std::uint32_t>& alarm,
                                    std::chrono::nanoseconds timeout) noexcept {
  // The kernel's headers have these only from 5.16.
  constexpr long futex_waitv_call = 449;
  constexpr std::uint32_t shared_32_bits = 2;
  struct Waiter {
    std::uint64_t expected;
    std::uint64_t address;
    std::uint32_t flags = shared_32_bits;
    std::uint32_t reserved = 0;
  };
  // If both are woken, the kernel names the later one.
  const std::array<Waiter, 2> waiters{{{expected, reinterpret_cast<std::uintptr_t>(&word)},
                                       {0, reinterpret_cast<std::uintptr_t>(&alarm)}}};
  const timespec end = to_timespec(std::chrono::steady_clock::now().time_since_epoch() + timeout);
  const long woken =
      ::syscall(futex_waitv_call, waiters.data(), waiters.size(), 0, &end, CLOCK_MONOTONIC);
  if (woken < 0 && errno != EAGAIN && errno != ETIMEDOUT && errno != EINTR) return last_errno();
  return woken == 1;
}

unsigned futex_wake(std::atomic<std::uint32_t>& word, unsigned count) noexcept {
  return static_cast<unsigned>(std::max(::syscall(SYS_futex, &word, FUTEX_WAKE, count), 0L));
}

unsigned futex_wake_all(std::atomic<std::uint32_t>& word) noexcept {
  return futex_wake(word, INT_MAX);
}

}  // namespace pinpool::os
