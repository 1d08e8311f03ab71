#pragma once

#include <pinpool/result.hpp>

#include "pool/state/pool_state.hpp"

// Checks the heap, and that channels, shared blocks and roots agree with it and with each other.
// None of those three is locked: one that was used meanwhile is left out.

namespace pinpool::pool {

/// Mends what dead members left, and holds the heap's lock.
Result<> check_as_member(detail::PoolState& pool);

/// Writes nothing. Gives `busy` if the heap's lock was taken meanwhile.
Result<> check_unlocked(detail::PoolState& pool);

}  // namespace pinpool::pool
