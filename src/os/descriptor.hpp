#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <tl/expected.hpp>
#include <utility>

namespace pinpool::os {

/// A value or an errno. The layers above know the context, so they word the message.
template <class T = void>
using SysResult = tl::expected<T, int>;

inline tl::unexpected<int> last_errno() noexcept { return tl::unexpected<int>(errno); }

/// For calls that return -1 and set errno.
inline SysResult<> checked(long returned) noexcept {
  if (returned < 0) return last_errno();
  return {};
}

/// Whether the calling thread has called isolate_descriptors(), so that its numbers mean other
/// files than the program's do.
inline constinit thread_local bool has_own_descriptor_table [[gnu::tls_model("initial-exec")]] =
    false;

class Descriptor;

/// Set on a thread that opens files while the program is in none of the library's calls, and so may
/// be closing all descriptors. It is a guarded descriptor, whose loss shows that. Each Descriptor
/// that the thread makes is then guarded at once, or left empty if its number may be the program's.
inline constinit thread_local const Descriptor* closefrom_witness
    [[gnu::tls_model("initial-exec")]] = nullptr;

/// While this is set, the thread's guarded descriptors go beyond the soft RLIMIT_NOFILE if the hard
/// one allows. They then take none of the program's numbers, and its loops over those miss them.
inline constinit thread_local bool guards_beyond_limit [[gnu::tls_model("initial-exec")]] = false;

/// Owns a file descriptor.
///
/// A program may close descriptors that it does not know (closefrom), and their numbers then come
/// to name its own files. So one that outlasts the call that made it must be guarded.
class Descriptor {
 public:
  Descriptor() noexcept = default;
  explicit Descriptor(int number) noexcept;
  Descriptor(Descriptor&& other) noexcept { swap(other); }
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor(std::move(other)).swap(*this);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  /// Takes what a call such as open() returned.
  static SysResult<Descriptor> from(int returned) noexcept {
    if (returned < 0) return last_errno();
    Descriptor made(returned);
    if (!made) return tl::unexpected<int>(EBADF);  // See closefrom_witness.
    return made;
  }

  /// From now on, each use first makes sure that the number still names this file, which costs a
  /// system call. The program may close it between that check and the use, so this also moves it to
  /// a high number, which the program's next files do not get. Not for a file that the program may
  /// use with O_ASYNC.
  void guard() noexcept;
  /// Whether the program has closed a guarded descriptor.
  [[nodiscard]] bool is_lost() const noexcept;

  /// True of a lost one too.
  explicit operator bool() const noexcept { return number_ >= 0; }
  /// -1 once it is lost, so that the system call gives EBADF. Do not keep the number.
  [[nodiscard]] int get() const noexcept;
  int release() noexcept { return std::exchange(number_, -1); }

 private:
  void take_number(int number) noexcept;
  void move_to_high_number() noexcept;
  void swap(Descriptor& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(serial_, other.serial_);
    std::swap(is_guarded_, other.is_guarded_);
  }

  int number_ = -1;
  std::uint32_t serial_ = 0;  // Tells it from other Descriptors that have had this number.
  bool is_guarded_ = false;
};

}  // namespace pinpool::os
