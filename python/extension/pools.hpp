#pragma once

#include "membership.hpp"

namespace pinpool::python {

/// What a pinpool.Pool has. It never changes, and a call keeps it alive.
struct PoolHandle {
  SharedMembership membership;

  [[nodiscard]] Pool& pool() const { return membership->pool; }
};

}  // namespace pinpool::python
