#pragma once

#include <pinpool/result.hpp>

#include <set>
#include <vector>

#include "pool/members/membership.hpp"
#include "pool/sharing/readers.hpp"
#include "pool/sharing/shares.hpp"

namespace pinpool::pool {

/// The tickets that have a carrier. Its id is in the ticket's own word, so any member can judge it
/// after the sender has gone, and a ticket moves or is cancelled by one exchange.
///
/// A carrier that has gone never comes back, and a ticket is moved only by whoever has its bytes.
/// So a ticket that is still as it was seen before its carrier was found gone can be read by
/// nobody.
class Carriers {
 public:
  Carriers(ShareTable& table, Shares& shares, const Membership& membership)
      : table_(table), shares_(shares), membership_(membership) {}

  Result<Ticket> issue(Reference block, CarrierId carrier);
  /// This member becomes the ticket's issuer.
  Result<> move(const Ticket& ticket, CarrierId carrier);
  /// Cancels the tickets of a carrier that is still there, and tells how many.
  std::size_t cancel_all_in(CarrierId carrier);
  /// Cancels the tickets whose carrier has gone, and tells how many remain in pipes, sockets and
  /// processes. Those that a member carries are left to its sweep.
  std::size_t cancel_unreadable();
  /// If not, cancel_unreadable() does nothing, and needs no membership.
  [[nodiscard]] bool may_have_any() const noexcept {
    return table_.carried != table_.carried_when_empty;
  }

 private:
  struct Carried {
    ShareId block;
    Holder ticket;
    CarrierId to_judge;  ///< the ticket's carrier, as far as this process can tell of it
  };

  /// Call both before and after a ticket gets that carrier: the first call is for a member that
  /// dies in between, and the second for one that finds no ticket meanwhile.
  void announce(CarrierId carrier);
  [[nodiscard]] std::vector<Carried> list() const;
  /// Leaves out those whose ids mean something else in this process.
  void keep_comparable(std::vector<Carried>& tickets) const;
  /// Moves the tickets of connections that have been accepted by now to the reading socket.
  void follow_accepts(std::vector<Carried>& tickets);
  std::set<CarrierId> find_gone(const std::set<CarrierId>& carriers);

  ShareTable& table_;
  Shares& shares_;
  const Membership& membership_;
  Readers readers_;
};

}  // namespace pinpool::pool
