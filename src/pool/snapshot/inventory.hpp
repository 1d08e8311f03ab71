#pragma once

#include <pinpool/result.hpp>

#include "pool/snapshot/format.hpp"
#include "pool/state/pool_state.hpp"

// Reads what a pool has, without a lock and without a write.

namespace pinpool::pool::snapshot {

/// Equal at two times if nobody took or freed pages or changed a root in between. Quick to read.
struct Counters {
  explicit Counters(detail::PoolState& pool) noexcept;
  bool operator==(const Counters&) const = default;

  std::uint32_t run_changes;
  std::uint64_t root_changes;
};

/// Differs for other blocks, owners or roots, and for a block that has been shared anew.
std::uint64_t fingerprint(detail::PoolState& pool);

struct Inventory {
  /// The contents are right if a later fingerprint and the Counters around both are the same.
  explicit Inventory(detail::PoolState& pool);
  /// As a reader would, so it also tells whether they are safe to use.
  [[nodiscard]] Result<> check() const;

  Contents contents;  ///< without the checksums
  std::uint64_t fingerprint = 0;
};

}  // namespace pinpool::pool::snapshot
