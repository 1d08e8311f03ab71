#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string_view>

namespace bench {

/// All that the callbacks of a measured cache do. Both caches run them one at a time.
struct PinCounts {
  std::uint64_t pins = 0;
  std::uint64_t unpins = 0;
};

inline void require_count(std::string_view what, std::uint64_t count, std::uint64_t expected) {
  if (count == expected) return;
  throw std::runtime_error(fmt::format("{} is {} instead of {}", what, count, expected));
}

}  // namespace bench
