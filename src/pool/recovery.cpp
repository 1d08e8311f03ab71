#include "pool/recovery.hpp"

#include <algorithm>
#include <bit>

#include "core/error.hpp"
#include "process/log.hpp"

namespace pinpool::pool {
namespace {

using heap::Disposal;

/// For work that the caller need not see done.
constexpr Timeout brief = std::chrono::milliseconds(10);
/// With few vacant records left, each joiner looks at some of the departed for any whose blocks
/// have all been freed since. The joins that use up the vacant ones get to see them all.
constexpr std::size_t few_records = 256;
constexpr std::size_t records_per_join = 16;
/// To ask whether a member lives is a system call, so joiners take turns over a crowd.
constexpr std::size_t questions_per_join = 32;

Timeout now() noexcept { return core::Deadline::Clock::now().time_since_epoch(); }

std::uint64_t number(MemberId member) noexcept { return static_cast<std::uint64_t>(member); }

/// All who are known to have gone, and those of the others whose turn it is.
std::vector<Standing> share_of_joiner(std::span<const Standing> all, std::uint64_t generation) {
  const auto joined =
      static_cast<std::size_t>(std::ranges::count(all, Phase::joined, &Standing::phase));
  // By record and by a power of two, so that nobody is passed over while the crowd changes.
  const std::size_t turns = std::bit_ceil(core::divide_up(joined, questions_per_join));
  std::vector<Standing> share;
  for (const Standing& each : all) {
    const bool has_turn = each.owner() % turns == generation % turns;
    if (has_turn || each.phase != Phase::joined) share.push_back(each);
  }
  return share;
}

}  // namespace

Recovery::Recovery(const Settings& settings, Membership& membership, heap::Heap& heap,
                   Shares& shares, Roots& roots, Channels& channels)
    : settings_(settings),
      membership_(membership),
      heap_(heap),
      shares_(shares),
      roots_(roots),
      channels_(channels),
      pool_text_(settings.name.view().empty() ? "an unnamed pool"
                                              : "pool " + core::quoted(settings.name.view())) {}

void Recovery::finish(Standing gone, Disposal disposal, bool has_something) noexcept {
  if (gone.id == membership_.self()) return membership_.finish_inheriting();
  MemberRecord& record = membership_.record(gone.id);
  if (disposal == Disposal::quarantine && record.quarantined != gone.id) {
    record.quarantined_at = now();
    record.quarantined = gone.id;
  }
  if (disposal == Disposal::free) record.quarantined = heap::no_member;
  if (disposal != Disposal::keep) record.reclaimed = gone.id;
  membership_.mark_swept(gone.id, has_something);
}

Result<> Recovery::sweep(Standing gone, Disposal disposal, TicketDisposal tickets,
                         const Effort& effort, Reclaimed& tally) {
  if (gone.phase == Phase::inheriting) {
    disposal = Disposal::give_to_pool;
    tickets = TicketDisposal::give_to_pool;
  }
  PINPOOL_TRY(channels_.forget(gone.id, effort.patience));
  roots_.repair_if_abandoned();
  heap_.residency().recover();
  core::crash_point(core::CrashPoint::sweep_begun);
  Result<bool> has_holds;
  bool is_news = false;
  const heap::SweepRequest request{.gone = gone.owner(),
                                   .disposal = disposal,
                                   .patience = effort.patience,
                                   .time_slice = effort.time_slice,
                                   .still_gone = [&] { return membership_.has_record_of(gone.id); },
                                   .finish =
                                       [&](bool owns_blocks) {
                                         is_news = membership_.standing(gone.owner()).phase ==
                                                   Phase::joined;
                                         finish(gone, disposal, owns_blocks || *has_holds);
                                       }};
  has_holds = sweep_shares(shares_, heap_.central(), request, tickets, tally);
  PINPOOL_TRY(has_holds);
  PINPOOL_TRY(heap::sweep(heap_.central(), request, tally));
  if (is_news) process::log(LogLevel::warning, "member {} of {} died", number(gone.id), pool_text_);
  return {};
}

Result<> Recovery::tidy(Standing gone, const Effort& effort) {
  Reclaimed ignored;
  return sweep(gone, Disposal::keep, TicketDisposal::keep, effort, ignored);
}

bool Recovery::has_served_quarantine(MemberId gone) const noexcept {
  const MemberRecord& record = membership_.record(gone);
  // Without the flag, somebody has ended it and died before freeing everything.
  return record.quarantined == gone &&
         (!membership_.device_writes(gone) ||
          now() - record.quarantined_at.load() >= settings_.quarantine);
}

Result<> Recovery::reclaim(Standing gone, ReclaimOptions options, const Effort& effort,
                           Reclaimed& tally) {
  if (options.end_quarantine || has_served_quarantine(gone.id)) {
    MemberId writer = gone.id;
    membership_.record(gone.id).device_writer.compare_exchange_strong(writer, heap::no_member);
  }
  const Reclaimed before = tally;
  const bool quarantines = membership_.device_writes(gone.id);
  PINPOOL_TRY(sweep(gone, quarantines ? Disposal::quarantine : Disposal::free,
                    options.cancel_tickets ? TicketDisposal::cancel : TicketDisposal::keep, effort,
                    tally));
  process::log(
      LogLevel::info,
      "reclaimed member {} of {}: freed {} blocks, dropped {} holds, quarantined {} blocks",
      number(gone.id), pool_text_, tally.blocks - before.blocks, tally.holds - before.holds,
      tally.quarantined_blocks - before.quarantined_blocks);
  return {};
}

Result<> Recovery::sweep_departed(Timeout patience, Timeout time_slice) {
  return sweep_departed_among(membership_.standings(), {patience, core::Deadline(time_slice)});
}

Result<> Recovery::sweep_departed_among(std::span<const Standing> members, const Effort& effort) {
  Result<> outcome;
  for (const Standing& each : members) {
    if (membership_.is_alive(each.id)) continue;
    // Looks again, since it may have left, or finished inheriting, before it went.
    const Standing gone = membership_.standing(each.owner());
    if (gone.id != each.id || gone.phase == Phase::vacant) continue;
    const bool is_owed_reclaim = settings_.auto_reclaim != 0 && !gone.has_left() &&
                                 membership_.record(gone.id).reclaimed != gone.id;
    const bool reclaims = is_owed_reclaim || has_served_quarantine(gone.id);
    if (!reclaims && gone.is_swept()) continue;
    Reclaimed ignored;
    auto swept = reclaims ? reclaim(gone, {}, effort, ignored) : tidy(gone, effort);
    if (swept) continue;
    outcome = std::move(swept);
    // The next may not need the lock that this one missed, and trying costs no wait.
    if (effort.patience != Timeout::zero() || effort.time_slice.passed()) break;
  }
  return outcome;
}

Result<> Recovery::join() {
  auto mine = membership_.claim();
  PINPOOL_TRY(mine);
  if (mine->phase == Phase::inheriting) {
    process::log(LogLevel::warning,
                 "{} is out of member records, so a departed member's blocks pass to the pool",
                 pool_text_);
    // A sweeper that is in a step now takes all that bears this record's name for the last
    // member's.
    PINPOOL_TRY(heap_.central().lock());
    PINPOOL_TRY(tidy(*mine, {membership_.stall_timeout()}));
  }
  const std::uint64_t generation = number(mine->id) / heap::owner_count;
  const std::vector<Standing> all = membership_.standings();
  if (all.size() + few_records < heap::owner_count) {
    (void)sweep_departed_among(share_of_joiner(all, generation), {brief});
    return {};
  }
  if (!sweep_departed_among(all, {brief})) return {};
  for (std::size_t count = 0; count < records_per_join; ++count) {
    const Standing each = membership_.standing(
        static_cast<heap::Owner>((generation * records_per_join + count) % heap::owner_count));
    if (each.is_swept() && !tidy(each, {brief})) break;
  }
  return {};
}

Result<Reclaimed> Recovery::reclaim(MemberId member, ReclaimOptions options) {
  if (!membership_.was_ever_member(member)) {
    return core::fail(Status::not_found, "cannot reclaim: the pool never had a member {}",
                      number(member));
  }
  if (membership_.is_alive(member)) {
    return core::fail(Status::busy, "cannot reclaim member {}: it is alive", number(member));
  }
  Reclaimed tally;
  const Standing gone = membership_.standing(heap::owner_of(member));
  if (gone.id == member && gone.phase != Phase::vacant) {
    PINPOOL_TRY(reclaim(gone, options, {membership_.stall_timeout()}, tally));
  }
  return tally;
}

Result<Reclaimed> Recovery::reclaim_dead(ReclaimOptions options) {
  Reclaimed tally;
  for (const Standing& each : membership_.standings()) {
    const Member member = membership_.describe(each);
    // One in quarantine has been reclaimed before, also if it left.
    if (member.state != MemberState::died && !member.quarantined) continue;
    const Standing gone = membership_.standing(each.owner());
    if (gone.id != each.id || gone.phase == Phase::vacant) continue;
    PINPOOL_TRY(reclaim(gone, options, {membership_.stall_timeout()}, tally));
  }
  return tally;
}

Result<std::vector<Member>> Recovery::members() {
  (void)sweep_departed(brief);
  return membership_.describe_all();
}

}  // namespace pinpool::pool
