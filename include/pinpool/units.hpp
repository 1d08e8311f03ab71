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

inline namespace literals {
constexpr std::size_t operator""_KiB(unsigned long long count) { return count << 10U; }
constexpr std::size_t operator""_MiB(unsigned long long count) { return count << 20U; }
constexpr std::size_t operator""_GiB(unsigned long long count) { return count << 30U; }
constexpr std::size_t operator""_TiB(unsigned long long count) { return count << 40U; }
}  // namespace literals

}  // namespace pinpool
