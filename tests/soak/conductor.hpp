#pragma once

#include <cstdint>

#include "board.hpp"

namespace soak {

/// A soak goes on until it has had both its seconds and its kills.
struct Plan {
  std::uint64_t seed = 0;
  unsigned seconds = 1800;
  std::uint64_t kills = 100'000;
};

/// Has Ctrl-C, which reaches all processes, make the present round the last. Call it before any
/// fork.
void end_early_at_interrupt();

/// Creates the pools, runs the rounds, and audits the pools after each. Dies of SIGALRM if one of
/// its own calls hangs.
void conduct(const Setting& setting, const Plan& plan);

}  // namespace soak
