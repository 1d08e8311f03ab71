#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace pinpool {

/// A place in a pool. Unlike an address, it means the same in every member.
enum class Offset : std::uint64_t {};

/// One stay of one process in a pool. Never 0, and never used again in that pool.
enum class MemberId : std::uint64_t {};

using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

/// A Timeout as a parameter or an option. It takes any std::chrono::duration, and one too long for
/// a Timeout, such as seconds::max(), means `forever`.
struct TimeLimit : Timeout {
  constexpr TimeLimit() noexcept : Timeout(0) {}
  template <class Count, class Period>
  constexpr TimeLimit(std::chrono::duration<Count, Period> length) noexcept
      : Timeout(saturated(length)) {}
  constexpr TimeLimit(Timeout timeout) noexcept : Timeout(timeout) {}

 private:
  template <class Duration>
  static constexpr Timeout saturated(Duration length) noexcept {
    const double nanoseconds = std::chrono::duration<double, std::nano>(length).count();
    if (nanoseconds >= 9e18) return forever;
    return nanoseconds > 0 ? std::chrono::ceil<Timeout>(length) : Timeout::zero();
  }
};

inline namespace literals {
constexpr std::size_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::size_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::size_t operator""_GiB(unsigned long long count) { return count << 30U; }
constexpr std::size_t operator""_TiB(unsigned long long count) { return count << 40U; }
}  // namespace literals

}  // namespace pinpool
