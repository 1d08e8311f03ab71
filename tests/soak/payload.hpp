#pragma once

#include <pinpool/units.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// A payload begins with its mark. All its other bytes follow from the mark and the size, so any
// process can verify it.

namespace soak {

using namespace pinpool::literals;

enum class Mark : std::uint64_t {};

inline constexpr std::size_t largest_payload = 2_MiB;

/// Call it once, before any fork.
void prepare_payloads();
void fill(std::span<std::byte> bytes, Mark mark);
/// Fails unless the bytes are a whole payload. `what` names them.
Mark verify(std::span<const std::byte> bytes, std::string_view what);
void verify(std::span<const std::byte> bytes, Mark expected, std::string_view what);

}  // namespace soak
