#pragma once

#include "board.hpp"
#include "stay.hpp"

namespace soak {

/// Saves and restores a pool in which others are at work. Its roots and this member's blocks must
/// come back.
void snapshot_at_work(const Setting& setting, Stay& stay);
/// Saves and restores a pool in which nobody works. Every block must come back.
void snapshot_at_rest(const Setting& setting, pinpool::Pool& pool);

}  // namespace soak
