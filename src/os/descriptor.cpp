#include "os/descriptor.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/select.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>

#include "os/cancellation.hpp"

namespace pinpool::os {
namespace {

/// The mark that tells the library's open files from the program's: the signal for O_ASYNC, set to
/// one that Linux does not use. Unlike an inode, it exists for an eventfd too, and survives CRIU.
constexpr int mark = SIGSTKFLT;

/// The mark cannot tell two of the library's own files apart. So this has, by the low bits of a
/// number, the number and the serial of the last Descriptor that got it.
constinit std::array<std::atomic<std::uint64_t>, 4096> last_takers{};
constinit std::atomic<std::uint32_t> last_serial = 0;

std::atomic<std::uint64_t>& last_taker_of(int number) noexcept {
  return last_takers[static_cast<std::size_t>(number) % last_takers.size()];
}

/// Half of the numbers that both RLIMIT_NOFILE and select() allow.
int first_high_number() noexcept {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, FD_SETSIZE) / 2);
}

/// A copy at a number beyond the soft limit, which is raised for that moment. -1 on failure.
int copy_beyond_limit(int number) noexcept {
  constexpr rlim_t room = 128;
  // The kernel's table has a word for each number below the highest, and a fork copies it.
  constexpr rlim_t highest_limit = 16'384;
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 ||
      limit.rlim_cur >= std::min(limit.rlim_max, highest_limit))
    return -1;
  const rlim_t end = std::min(limit.rlim_max, std::max<rlim_t>(limit.rlim_cur, FD_SETSIZE) + room);
  const rlimit raised{end, limit.rlim_max};
  if (::prlimit(0, RLIMIT_NOFILE, &raised, &limit) != 0) return -1;
  // As far up as the usual limit, since a program that has lowered it may have files in between.
  const rlim_t first = std::max(limit.rlim_cur, end - std::min(end, room));
  const int copy = ::fcntl(number, F_DUPFD_CLOEXEC, static_cast<int>(first));
  // Another thread may have set a limit meanwhile, which must stay.
  if (rlimit last{};
      ::prlimit(0, RLIMIT_NOFILE, &limit, &last) == 0 && last.rlim_cur != raised.rlim_cur)
    ::setrlimit(RLIMIT_NOFILE, &last);
  return copy;
}

bool has_program_closed_all() noexcept {
  return closefrom_witness != nullptr && closefrom_witness->is_lost();
}

}  // namespace

Descriptor::Descriptor(int number) noexcept : number_(number) {
  if (number < 0 || has_own_descriptor_table) return;
  take_number(number);
  if (closefrom_witness != nullptr) guard();
}

void Descriptor::take_number(int number) noexcept {
  number_ = number;
  serial_ = ++last_serial;
  last_taker_of(number) = static_cast<std::uint64_t>(number) << 32U | serial_;
}

Descriptor::~Descriptor() {
  if (number_ < 0 || is_lost()) return;
  const NoCancel no_cancel;
  ::close(number_);
}

void Descriptor::guard() noexcept {
  if (number_ < 0 || is_guarded_ || has_own_descriptor_table) return;
  move_to_high_number();
  is_guarded_ = number_ >= 0 && ::fcntl(number_, F_SETSIG, mark) == 0;
}

void Descriptor::move_to_high_number() noexcept {
  const NoCancel no_cancel;
  if (const int copy = guards_beyond_limit ? copy_beyond_limit(number_) : -1; copy >= 0) {
    ::close(number_);
    return take_number(copy);
  }
  const int first = first_high_number();
  if (number_ >= first) return;
  // Asks before the copy too, since closing a copy of the program's file drops its record locks.
  const int copy = has_program_closed_all() ? -1 : ::fcntl(number_, F_DUPFD_CLOEXEC, first);
  if (has_program_closed_all()) {
    number_ = -1;
  } else if (copy >= 0 && copy < FD_SETSIZE) {  // The program may select() on it.
    ::close(number_);
    return take_number(copy);
  }
  if (copy >= 0) ::close(copy);
}

int Descriptor::get() const noexcept { return is_lost() ? -1 : number_; }

bool Descriptor::is_lost() const noexcept {
  if (number_ < 0 || !is_guarded_) return false;
  const std::uint64_t taker = last_taker_of(number_);
  if (std::cmp_equal(taker >> 32U, number_) && static_cast<std::uint32_t>(taker) != serial_) {
    return true;
  }
  return ::fcntl(number_, F_GETSIG) != mark;
}

}  // namespace pinpool::os
