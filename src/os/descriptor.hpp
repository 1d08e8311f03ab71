#pragma once

#include <unistd.h>

#include <cerrno>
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

class Descriptor {
 public:
  Descriptor() noexcept = default;
  explicit Descriptor(int number) noexcept : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor taken(std::move(other));
    std::swap(number_, taken.number_);
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  /// Takes what a call such as open() returned.
  static SysResult<Descriptor> from(int returned) noexcept {
    if (returned < 0) return last_errno();
    return Descriptor(returned);
  }

  explicit operator bool() const noexcept { return number_ >= 0; }
  [[nodiscard]] int get() const noexcept { return number_; }
  int release() noexcept { return std::exchange(number_, -1); }

 private:
  int number_ = -1;
};

}  // namespace pinpool::os
