#pragma once

#include <pinpool/members.hpp>
#include <pinpool/result.hpp>

#include <functional>

#include "core/deadline.hpp"
#include "core/error.hpp"
#include "heap/central_heap.hpp"

namespace pinpool::heap {

enum class Disposal { keep, free, give_to_pool, quarantine };

struct SweepRequest {
  Owner gone;
  Disposal disposal;
  Timeout patience;
  core::Deadline time_slice;
  /// Asked under the lock before each step: false once the record has a new member.
  std::function<bool()> still_gone;
  /// Called under the lock at the end, with whether the record still owns a block.
  std::function<void(bool)> finish;

  /// Asked after each step that a later sweep need not repeat.
  [[nodiscard]] Result<> may_go_on() const noexcept {
    if (!time_slice.passed()) return {};
    return core::fail_literal(Status::timed_out, "the sweep has used up its time");
  }
};

/// Tidies up after a member that has gone: gives back the slabs and runs that its threads kept,
/// mends the hints that they were changing, drops its pins and disposes of its blocks. Each region
/// that it visited is one step under the lock. Every step may be repeated, so a sweeper can be
/// killed and several can run at once.
Result<> sweep(CentralHeap& central, const SweepRequest& request, Reclaimed& tally);

}  // namespace pinpool::heap
