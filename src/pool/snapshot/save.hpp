#pragma once

#include <pinpool/pool.hpp>

#include <string_view>

#include "pool/state/pool_state.hpp"

namespace pinpool::pool::snapshot {

/// Takes no lock and writes nothing to the pool, so the caller need not be a member.
Result<SnapshotSummary> save(detail::PoolState& pool, std::string_view file,
                             const SnapshotOptions& options);

}  // namespace pinpool::pool::snapshot
