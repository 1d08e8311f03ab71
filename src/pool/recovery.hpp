#pragma once

#include <pinpool/pool.hpp>
#include <pinpool/result.hpp>

#include "heap/sweep.hpp"
#include "pool/channels.hpp"
#include "pool/membership.hpp"

namespace pinpool::pool {

/// What survivors do about members that have gone. Any member may do it, at any time, again.
class Recovery {
 public:
  Recovery(Membership& membership, heap::Heap& heap, Channels& channels) noexcept
      : membership_(membership), heap_(heap), channels_(channels) {}

  /// Takes a record, passing its last member's blocks to the pool if need be.
  Result<> join();
  /// Gives back the slabs of all who have gone, and the records of those that own nothing.
  Result<> sweep_departed(Timeout patience);
  Result<Reclaimed> reclaim(MemberId member);
  Result<Reclaimed> reclaim_dead();
  Result<std::vector<Member>> members();

 private:
  Result<Reclaimed> sweep(Standing gone, heap::Disposal disposal, Timeout patience);

  Membership& membership_;
  heap::Heap& heap_;
  Channels& channels_;
};

}  // namespace pinpool::pool
