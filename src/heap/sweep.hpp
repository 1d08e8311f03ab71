#pragma once

#include <pinpool/pool.hpp>
#include <pinpool/result.hpp>

#include <functional>

#include "heap/central_heap.hpp"

namespace pinpool::heap {

enum class Disposal { keep, free, give_to_pool };

struct SweepRequest {
  Owner gone;
  Disposal disposal;
  Timeout patience;
  /// Asked under the lock before each step: false once the record has a new member.
  std::function<bool()> still_gone;
  /// Called under the lock at the end, with whether the record still owns a block.
  std::function<void(bool)> finish;
};

/// Tidies up after a member that has gone: gives back the slabs and runs that its threads kept,
/// mends the hints that they were changing, drops its pins and disposes of its blocks. Each region
/// that it visited is one step under the lock. Every step may be repeated, so a sweeper can be
/// killed and several can run at once. Returns what was freed.
Result<Reclaimed> sweep(CentralHeap& central, const SweepRequest& request);

}  // namespace pinpool::heap
