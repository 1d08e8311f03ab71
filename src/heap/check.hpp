#pragma once

#include <pinpool/result.hpp>

#include <functional>

#include "core/error.hpp"
#include "heap/central_heap.hpp"

namespace pinpool::heap {

/// Is told of each live block that no record owns. The states may be changing meanwhile.
using StateCheck = std::function<Result<>(std::uint64_t offset, BlockState state)>;

/// Verifies all that holds even while other members allocate and free. It writes nothing, and is
/// safe without the lock, but its verdict counts only if no other member held that meanwhile.
/// `go_on` is asked after each run.
Result<> check(const CentralHeap& central, const StateCheck& check_other,
               const std::function<bool()>& go_on);

inline core::Failure changed_during_check() noexcept {
  return core::fail_literal(Status::busy,
                            "members kept changing the heap, or one is stopped in a change");
}

template <class... Args>
core::Failure corrupt(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return core::fail(Status::corrupt, "the pool's bookkeeping is corrupt: {}",
                    core::format(pattern, arguments...));
}

}  // namespace pinpool::heap
