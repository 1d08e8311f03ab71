// A descriptor table that one thread has to itself, and which the program's closefrom cannot reach.
#pragma once

#include <pthread.h>

#include <chrono>
#include <span>
#include <vector>

#include "os/descriptor.hpp"

namespace pinpool::os {

/// Closing any descriptor of this device, in any of a process's tables, ends its XPMEM segments.
inline constexpr const char* xpmem_device = "/dev/xpmem";

/// The calling thread's descriptors of a character device. None if there is no such device.
SysResult<std::vector<int>> find_descriptors_of(const char* device);

/// Gives the calling thread a table of its own, with copies of the descriptors in `kept`, which is
/// sorted and may begin with -1. The copies of all others are closed. Record locks are per table,
/// so the program's stay.
SysResult<> isolate_descriptors(std::span<const int> kept) noexcept;

/// How such a thread is woken, which no descriptor can do once the program has closed them all: by
/// a signal that Linux does not use. It goes to that one thread, which blocks it, so no handler
/// runs.
class Wakeups {
 public:
  Wakeups() noexcept;

  static void send_to(pthread_t thread) noexcept;
  /// Readable, for the thread that polls it, once that has been sent one. None if it cannot be had.
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return signals_; }
  /// True once `other` has one of these poll events. False after a wake-up, at the end of the time,
  /// and sometimes for no reason.
  [[nodiscard]] bool await(int other, short events, std::chrono::nanoseconds limit) const noexcept;

 private:
  Descriptor signals_;
};

}  // namespace pinpool::os
