#include "pool/sharing/shares.hpp"

#include "core/error.hpp"

namespace pinpool::pool {
namespace {

using core::crash_point;
using core::CrashPoint;
using heap::make_state;
using heap::StateKind;

}  // namespace

tl::unexpected<Error> Shares::gone() noexcept {
  return core::fail_literal(Status::not_found,
                            "the reference names no block: its last hold has been dropped, or it "
                            "is empty or not from this pool");
}

tl::unexpected<Error> Shares::no_ticket() noexcept {
  return core::fail_literal(Status::not_found,
                            "the ticket has been redeemed or cancelled, or is not from this pool");
}

// The block goes through `transit`, which only its namesake can change. Without that, a sweep could
// not tell whether a shared block is this line's or was shared again since.
Result<ShareId> Shares::share(const void* block, std::size_t size) {
  const heap::Owner self = members_.own_record();
  auto seen = heap_.find_owned(block, "share");
  PINPOOL_TRY(seen);
  const heap::Place& place = seen->place;
  if (size > place.size) {
    return core::fail(Status::invalid_argument, "cannot share {} bytes of a block that has {}",
                      size, place.size);
  }
  auto id = lines_.take();
  // Dead members' holds may have used up the lines.
  if (id.status() == Status::limit_reached && heap_.gather()) id = lines_.take();
  PINPOOL_TRY(id);
  Line& line = lines_.at(*id);
  line.subject.store(place.offset, std::memory_order_release);
  line.size.store(size, std::memory_order_release);
  line.slots[0].store(Holder::member(serial_of(*id), self, 1), std::memory_order_release);
  heap_.central().visit(place.head);
  if (!heap::change_state(*place.state, seen->state, make_state(StateKind::transit, self))) {
    lines_.vacate(*id);
    return core::fail_literal(Status::invalid_argument,
                              "cannot share a block that was freed, sent or adopted meanwhile");
  }
  crash_point(CrashPoint::share_begun);
  line.stamp.store({serial_of(*id), LinePhase::bound, self}, std::memory_order_release);
  place.state->store(make_state(StateKind::shared, 0), std::memory_order_release);
  crash_point(CrashPoint::share_marked);
  line.stamp.store({serial_of(*id), LinePhase::open, 0}, std::memory_order_release);
  return id;
}

bool Shares::confirm(ShareId id) const noexcept {
  crash_point(CrashPoint::hold_taken);
  auto& stamp = lines_.at(id).stamp;
  for (LineStamp seen = stamp.load(); seen.is_live(id);) {
    if (seen.phase() == LinePhase::open ||
        stamp.compare_exchange_strong(seen, {seen.serial(), LinePhase::open, 0, seen.attempt()})) {
      return true;
    }
  }
  return false;
}

bool Shares::park_in(ShareId line, Holder parked) const noexcept {
  lines_.visit(line_of(line));
  for (HolderSlot& slot : lines_.at(line).slots) {
    for (Holder seen = slot.load(); seen.is_empty_in(serial_of(line));) {
      if (slot.compare_exchange_strong(seen, parked)) return true;
    }
  }
  return false;
}

/// `fill` puts the holder in a line, if that has room.
template <class Fill>
Result<> Shares::add_holder(ShareId id, const Fill& fill) {
  while (lines_.is_live(id)) {
    ShareId last = id;
    unsigned length = 0;
    for (ShareId each = id; each != ShareId::none; each = lines_.after(each), ++length) {
      if (fill(each)) return confirm(id) ? Result<>() : gone();
      last = each;
    }
    if (length >= max_lines_per_block) {
      return core::fail(Status::limit_reached,
                        "the block has {} holders, which is the limit; members, tickets, queued "
                        "messages and roots count",
                        max_lines_per_block * slots_per_line);
    }
    auto added = lines_.take();
    PINPOOL_TRY(added);
    Line& line = lines_.at(*added);
    line.subject.store(static_cast<std::uint64_t>(id), std::memory_order_release);
    line.stamp.store({serial_of(*added), LinePhase::extension, members_.own_record()},
                     std::memory_order_release);
    crash_point(CrashPoint::extension_made);
    ShareId end = make_share_id(serial_of(last), 0);
    // If the block has gone, its closer may have passed the chain's end before this was there.
    if (!lines_.at(last).next.compare_exchange_strong(end, *added) || !lines_.is_live(id)) {
      lines_.collect(*added);
    }
  }
  return gone();
}

Result<> Shares::hold(ShareId id) {
  return add_holder(id, [this](ShareId line) {
    lines_.visit(line_of(line));
    return add_hold(lines_.at(line), serial_of(line), members_.own_record());
  });
}

void Shares::open_fast_paths() noexcept {
  const std::uint32_t count = lines_.count();
  if (count == fast_lines_.load(std::memory_order_relaxed) || heap_.shadow().is_on()) return;
  fast_self_.store(members_.own_record(), std::memory_order_relaxed);
  fast_lines_.store(count, std::memory_order_release);
}

Result<ShareId> Shares::hold(Reference block, Progress progress) {
  open_fast_paths();
  if (progress != Progress::none) {
    if (!confirm(id_in(block))) return gone();
    return id_in(block);
  }
  const ShareId id = find(block);
  PINPOOL_TRY(hold(id));
  return id;
}

void Shares::finish_drop(ShareId id) const noexcept {
  crash_point(CrashPoint::hold_dropped);
  (void)close_if_unheld(id);
}

bool Shares::drop(ShareId id) const noexcept {
  // However this member's threads add and take, those that have passed a slot leave enough behind
  // it for each other. So one pass suffices.
  for (ShareId each = id; each != ShareId::none; each = lines_.after(each)) {
    if (!remove_hold(lines_.at(each), serial_of(each), members_.own_record())) continue;
    finish_drop(id);
    return true;
  }
  return false;
}

bool Shares::drop(Reference block, Progress progress) noexcept {
  open_fast_paths();
  if (progress == Progress::none) return drop(find(block));
  finish_drop(id_in(block));
  return true;
}

Result<> Shares::park(ShareId id, Holder parked) {
  return add_holder(id, [&](ShareId line) { return park_in(line, parked); });
}

bool Shares::is_parked(ShareId id, Holder parked) const noexcept {
  if (!lines_.is_live(id)) return false;
  const auto matches = [&](const HolderSlot& slot) { return slot.load().is_parked_as(parked); };
  for (ShareId each = id; each != ShareId::none; each = lines_.after(each)) {
    if (std::ranges::any_of(lines_.at(each).slots, matches)) return true;
  }
  return false;
}

bool Shares::take_over(ShareId id, Holder parked, std::uint64_t count) const noexcept {
  return exchange_parked(
      id, [parked](Holder seen) { return seen.is_parked_as(parked); },
      [&](ShareId line) { return Holder::member(serial_of(line), members_.own_record(), count); });
}

bool Shares::unpark(ShareId id, Holder parked) const noexcept { return take_over(id, parked, 1); }

void Shares::discard(ShareId id, Holder parked) const noexcept {
  if (take_over(id, parked, 0)) (void)close_if_unheld(id);
}

bool Shares::cancel(ShareId id, Holder seen) const noexcept {
  const bool is_taken = exchange_parked(
      id, [seen](Holder now) { return now == seen; },
      [this](ShareId line) { return Holder::member(serial_of(line), members_.own_record(), 0); });
  if (is_taken) (void)close_if_unheld(id);
  return is_taken;
}

Result<Ticket> Shares::issue_ticket(Reference block, CarrierId carrier) {
  const ShareId id = find(block);
  const heap::Owner self = members_.own_record();
  Holder ticket = Holder::ticket(self, ++table_.last_ticket);
  if (carrier.kind != CarrierKind::none) {
    ticket = Holder::ticket(self, ticket.number(), carrier);
    while (is_parked(id, ticket)) ticket = Holder::ticket(self, ++table_.last_ticket, carrier);
  }
  PINPOOL_TRY(park(id, ticket));
  return Ticket{block, ticket.ticket_serial()};
}

Result<ShareId> Shares::redeem(const Ticket& ticket) const {
  const ShareId id = find(ticket.block);
  const Holder parked = Holder::ticket(0, ticket.serial);
  if (parked.ticket_serial() == ticket.serial && unpark(id, parked)) return id;
  return no_ticket();
}

std::vector<Ticket> Shares::own_tickets() const {
  const heap::Owner self = members_.own_record();
  const auto is_listed = [self](Holder holder) {
    return holder.kind() == HolderKind::ticket && holder.index() == self &&
           holder.carrier().kind != CarrierKind::block;
  };
  std::vector<Ticket> tickets;
  for (auto first = lines_.next_visited(self, 0); first;
       first = lines_.next_visited(self, *first + lines_per_chunk)) {
    for (std::uint32_t index = *first; index < *first + lines_per_chunk; ++index) {
      const Line& line = lines_.at(index);
      for (const HolderSlot& slot : line.slots) {
        const Holder holder = slot.load();
        if (!is_listed(holder)) continue;
        const LineStamp stamp = line.stamp.load();
        const ShareId id = stamp.phase() == LinePhase::extension
                               ? ShareId{line.subject.load()}
                               : make_share_id(stamp.serial(), index);
        if (!lines_.is_live(id)) continue;
        const Reference block = reference_to(id);
        os::fence(std::memory_order_acquire);  // Keeps that relaxed read before the second look.
        // A ticket is unique and keeps its block, so if it is still there, all of that was its own.
        if (slot.load().is_parked_as(holder)) tickets.push_back({block, holder.ticket_serial()});
      }
    }
  }
  return tickets;
}

bool Shares::is_held(ShareId id) const noexcept {
  for (ShareId each = id; each != ShareId::none; each = lines_.after(each)) {
    if (is_occupied(lines_.at(each))) return true;
  }
  return false;
}

std::size_t Shares::close_if_unheld(ShareId id) const noexcept {
  const heap::Owner self = members_.own_record();
  Line& line = lines_.at(id);
  LineStamp seen = line.stamp.load();
  LineStamp closing;
  do {
    // Whoever holds it comes here in turn, or its sweeper does.
    if (!seen.is_live(id) || is_held(id)) return 0;
    lines_.visit(line_of(id));
    closing = {seen.serial(), LinePhase::closing, self, seen.attempt() + 1};
  } while (!line.stamp.compare_exchange_strong(seen, closing));
  crash_point(CrashPoint::share_closing);
  if (is_held(id)) return 0;
  // If it cannot be found, another closer has freed it.
  const heap::Place seen_at = heap::locate(heap_.tables(), line.subject.load());
  if (!seen_at) return 0;
  heap_.central().visit(seen_at.head);
  if (!line.stamp.compare_exchange_strong(closing, {seen.serial(), LinePhase::bound, self})) {
    return 0;
  }
  crash_point(CrashPoint::share_closed);
  const heap::Place place = unbind(id, self);
  heap_.shadow().hide(place.offset, place.size);
  heap_.central().free(place, make_state(StateKind::transit, self));
  return place.size;
}

bool Shares::is_held_only_by(ShareId id, heap::Owner owner) const noexcept {
  bool is_holder = false;
  for (ShareId each = id; each != ShareId::none; each = lines_.after(each)) {
    for (const HolderSlot& slot : lines_.at(each).slots) {
      const Holder holder = slot.load();
      if (holder.is_empty()) continue;
      if (!holder.is_member(serial_of(each), owner)) return false;
      is_holder = true;
    }
  }
  return is_holder;
}

// As close_if_unheld(), but in the dead member's name, whose sweep finishes it if this one dies.
void Shares::unshare_if_held_only_by(ShareId id, heap::Owner gone) const noexcept {
  Line& line = lines_.at(id);
  LineStamp seen = line.stamp.load();
  if (!seen.is_live(id) || !is_held_only_by(id, gone)) return;
  LineStamp closing{seen.serial(), LinePhase::closing, members_.own_record(), seen.attempt() + 1};
  if (!line.stamp.compare_exchange_strong(seen, closing) || !is_held_only_by(id, gone)) return;
  lines_.visit_as(gone, line_of(id));
  heap_.tables().mark_visit(gone, heap::locate(heap_.tables(), line.subject.load()).head);
  table_.unsharing_for = gone;
  table_.unsharing = id;
  if (line.stamp.compare_exchange_strong(closing, {seen.serial(), LinePhase::bound, gone})) {
    crash_point(CrashPoint::share_closed);
    unbind(id, gone).state->store(make_state(StateKind::quarantined, gone));
  }
  table_.unsharing = ShareId::none;
}

// A sweeper that has passed this line already would otherwise free the block under it.
void Shares::repair_unsharing() const noexcept {
  const ShareId id = table_.unsharing;
  if (id == ShareId::none) return;
  const heap::Owner gone = table_.unsharing_for;
  lines_.visit(line_of(id));
  if (lines_.at(id).stamp.load() == LineStamp(serial_of(id), LinePhase::bound, gone))
    (void)unbind(id, gone);
  table_.unsharing = ShareId::none;
}

core::Range Shares::room_of(ShareId id) const noexcept {
  const heap::Place place = heap::locate(heap_.tables(), lines_.at(id).subject.load());
  return {place.offset, place.offset + place.size};
}

heap::Place Shares::unbind(ShareId id, heap::Owner owner) const noexcept {
  heap::Place place = heap::locate(heap_.tables(), lines_.at(id).subject.load());
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): a line's subject is a block's start.
  place.state->store(make_state(StateKind::transit, owner), std::memory_order_release);
  crash_point(CrashPoint::share_unbound);
  lines_.vacate(id);
  return place;
}

}  // namespace pinpool::pool
