#include "core/text.hpp"

#include <fmt/format.h>

#include <array>
#include <bit>

namespace pinpool::core {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

std::string size_text(std::uint64_t bytes) {
  constexpr std::array units{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const auto unit = static_cast<unsigned>(std::bit_width(bytes / 2)) / 10;
  const double amount = static_cast<double>(bytes) / static_cast<double>(1ULL << (10 * unit));
  return core::format("{:.4g} {}", amount, units.at(unit));
}

std::string duration_text(std::chrono::nanoseconds duration) {
  return core::format("{:g} s", std::chrono::duration<double>(duration).count());
}

std::string quoted(std::string_view text) { return core::format("{:?}", text); }

}  // namespace pinpool::core
