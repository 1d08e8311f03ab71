#pragma once

#include <cstdint>

#include "board.hpp"

namespace soak {

/// Does random work in both pools, and follows the board's cues. A victim may leave by itself.
void run_member(const Setting& setting, std::size_t seat, std::uint64_t seed);

}  // namespace soak
