#include "pool/recovery.hpp"

#include "core/error.hpp"

namespace pinpool::pool {
namespace {

using heap::Disposal;

/// For work that the caller need not see done.
constexpr Timeout brief = std::chrono::milliseconds(10);
/// With few vacant records left, each joiner looks at some of the departed for any whose blocks
/// have all been freed since. The joins that use up the vacant ones get to see them all.
constexpr std::size_t few_records = 256;
constexpr std::size_t records_per_join = 16;

}  // namespace

Result<Reclaimed> Recovery::sweep(Standing gone, Disposal disposal, Timeout patience) {
  const bool is_own_record = gone.id == membership_.self();
  PINPOOL_TRY(channels_.forget(gone.id, patience));
  heap_.residency().recover();
  return heap::sweep(
      heap_.central(),
      {.gone = gone.owner(),
       .disposal = gone.phase == Phase::inheriting ? Disposal::give_to_pool : disposal,
       .patience = patience,
       .still_gone = [&] { return membership_.has_record_of(gone.id); },
       .finish =
           [&](bool owns_blocks) {
             if (is_own_record) return membership_.finish_inheriting();
             membership_.mark_swept(gone.id, owns_blocks);
           }});
}

Result<> Recovery::sweep_departed(Timeout patience) {
  for (const Standing& each : membership_.standings()) {
    if (each.is_swept() || membership_.is_alive(each.id)) continue;
    // Looks again, since it may have finished inheriting before it died.
    const Standing gone = membership_.standing(each.owner());
    if (gone.id == each.id) PINPOOL_TRY(sweep(gone, Disposal::keep, patience));
  }
  return {};
}

Result<> Recovery::join() {
  auto mine = membership_.claim();
  PINPOOL_TRY(mine);
  if (mine->phase == Phase::inheriting) {
    PINPOOL_TRY(sweep(*mine, Disposal::give_to_pool, membership_.stall_timeout()));
  }
  if (!sweep_departed(brief)) return {};
  if (membership_.standings().size() + few_records < heap::owner_count) return {};
  const std::uint64_t generation = static_cast<std::uint64_t>(mine->id) / heap::owner_count;
  for (std::size_t count = 0; count < records_per_join; ++count) {
    const Standing each = membership_.standing(
        static_cast<heap::Owner>((generation * records_per_join + count) % heap::owner_count));
    if (each.is_swept() && !sweep(each, Disposal::keep, brief)) break;
  }
  return {};
}

Result<Reclaimed> Recovery::reclaim(MemberId member) {
  const auto number = static_cast<std::uint64_t>(member);
  if (!membership_.was_ever_member(member)) {
    return core::fail(Status::not_found, "cannot reclaim: the pool never had a member {}", number);
  }
  if (membership_.is_alive(member)) {
    return core::fail(Status::busy, "cannot reclaim member {}: it is alive", number);
  }
  const Standing gone = membership_.standing(heap::owner_of(member));
  if (gone.id != member || gone.phase == Phase::vacant) return Reclaimed{};
  return sweep(gone, Disposal::free, membership_.stall_timeout());
}

Result<Reclaimed> Recovery::reclaim_dead() {
  Reclaimed total;
  for (const Standing& each : membership_.standings()) {
    if (membership_.describe(each).state != MemberState::died) continue;
    auto freed = reclaim(each.id);
    PINPOOL_TRY(freed);
    total.blocks += freed->blocks;
    total.bytes += freed->bytes;
  }
  return total;
}

Result<std::vector<Member>> Recovery::members() {
  (void)sweep_departed(brief);
  std::vector<Member> all;
  for (const Standing& each : membership_.standings()) {
    const Member member = membership_.describe(each);
    // If its record has been vacated since, how it went can no longer be told.
    if (membership_.has_record_of(each.id)) all.push_back(member);
  }
  return all;
}

}  // namespace pinpool::pool
