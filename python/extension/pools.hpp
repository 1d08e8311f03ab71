#pragma once

#include "membership.hpp"

namespace pinpool::python {

/// What Python has of a membership. It never changes, and a call keeps it alive.
struct PoolHandle {
  SharedMembership membership;
  /// Null unless it is a Pool object's or a channel end's; see as_user().
  SharedMembership use{};  // NOLINT(readability-redundant-member-init): callers leave it out

  static PoolHandle of_user(const SharedMembership& membership) {
    return {membership, as_user(membership)};
  }
  [[nodiscard]] Pool& pool() const { return membership->pool; }
};

}  // namespace pinpool::python
