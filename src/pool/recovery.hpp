#pragma once

#include <pinpool/members.hpp>
#include <pinpool/result.hpp>

#include <string>
#include <vector>

#include "pool/channels.hpp"
#include "pool/membership.hpp"
#include "pool/roots.hpp"
#include "pool/share_sweep.hpp"

namespace pinpool::pool {

/// What survivors do about members that have gone. Any member may do it, at any time, again.
class Recovery {
 public:
  Recovery(const Settings& settings, Membership& membership, heap::Heap& heap, Shares& shares,
           Roots& roots, Channels& channels);

  /// Takes a record, passing its last member's blocks to the pool if need be.
  Result<> join();
  /// Gives back the slabs of all who have gone, and the records of those that have nothing. Also
  /// reclaims, and ends quarantines, as the pool's options ask.
  Result<> sweep_departed(Timeout patience, Timeout time_slice = forever);
  /// Whether those options leave work that no call asks for.
  [[nodiscard]] bool needs_patrol() const noexcept {
    return settings_.auto_reclaim != 0 || settings_.quarantine != forever;
  }
  Result<Reclaimed> reclaim(MemberId member, ReclaimOptions options);
  Result<Reclaimed> reclaim_dead(ReclaimOptions options);
  Result<std::vector<Member>> members();

  /// For the log.
  [[nodiscard]] const std::string& pool_text() const noexcept { return pool_text_; }

 private:
  struct Effort {
    Timeout patience;
    core::Deadline time_slice{forever};
  };

  Result<> sweep_departed_among(std::span<const Standing> members, const Effort& effort);
  Result<> sweep(Standing gone, heap::Disposal disposal, TicketDisposal tickets,
                 const Effort& effort, Reclaimed& tally);
  Result<> tidy(Standing gone, const Effort& effort);
  Result<> reclaim(Standing gone, ReclaimOptions options, const Effort& effort, Reclaimed& tally);
  /// Under the heap's lock.
  void finish(Standing gone, heap::Disposal disposal, bool has_something) noexcept;
  [[nodiscard]] bool has_served_quarantine(MemberId gone) const noexcept;

  const Settings& settings_;
  Membership& membership_;
  heap::Heap& heap_;
  Shares& shares_;
  Roots& roots_;
  Channels& channels_;
  std::string pool_text_;
};

}  // namespace pinpool::pool
