#include "pool/caretaker.hpp"

#include "pool/pool_state.hpp"
#include "pool/room.hpp"

namespace pinpool::pool {
namespace {

using namespace std::chrono_literals;

constexpr Timeout patrol_period = 50ms;
constexpr Timeout patrol_time_slice = 5ms;
/// For the locks, in work that can be left to a later time.
constexpr Timeout brief_lock_patience = 20ms;

// A program may take a full pool as its signal to evict, and so fail thousands of times a second.
// Then the other members are disturbed 100 times a second, and surveys take 2% of the time.
constexpr Timeout cost_of_making_room = 10ms;
constexpr unsigned makings_of_room_in_burst = 16;
constexpr unsigned survey_cost_factor = 50;
constexpr Timeout survey_time_in_burst = 20ms;

}  // namespace

Caretaker::Caretaker(detail::PoolState& pool, Membership& membership)
    : pool_(pool),
      membership_(membership),
      makings_of_room_(makings_of_room_in_burst * cost_of_making_room),
      surveys_(survey_cost_factor * survey_time_in_burst),
      agent_(membership, [this](std::uint32_t requests) { serve(requests); }) {}

Result<> Caretaker::start() {
  // No other kind of pool has a second member.
  if (pool_.source().settings().kind != PoolKind::shared) return {};
  return agent_.start(pool_.recovery().needs_patrol() ? patrol_period : forever,
                      [this] { patrol(); });
}

void Caretaker::serve(std::uint32_t requests) {
  heap::Heap& heap = pool_.heap();
  if ((requests & Agent::revoke_thread_caches) != 0) heap.revoke_thread_caches();
  if ((requests & Agent::unpin_near_quarantine) != 0) unpin_near_quarantine();
  if ((requests & Agent::forget_absent_pages) != 0 && pool_.source().files().payload) {
    for (const core::Range range : heap.residency().absent_ranges()) {
      os::forget_pages({heap.base() + range.begin, range.size()});
    }
  }
}

void Caretaker::unpin_near_quarantine() {
  const heap::Tables& tables = pool_.heap().tables();
  const auto base = reinterpret_cast<std::uintptr_t>(pool_.heap().base());
  for (const Standing& gone : pool_.recovery().quarantined_members()) {
    const core::RangeList writable = membership_.writable_offsets(gone.id);
    for (heap::PageIndex page = 0; page < tables.size_pages(); page += heap::region_pages) {
      const core::Range region{heap::bytes_of(page), heap::bytes_of(page + heap::region_pages)};
      if (writable.overlaps(region) && tables.pinners(page).test(membership_.own_record())) {
        process::ask_to_unpin({base + region.begin, base + region.end});
      }
    }
  }
}

// A member looks only if no other has since its last tick, so the work does not grow with the
// square of the members, and a stopped one is in nobody's way.
void Caretaker::patrol() {
  if (pool_.source().shared().members.patrols.compare_exchange_strong(patrols_seen_,
                                                                      patrols_seen_ + 1)) {
    ++patrols_seen_;
    // What is left over is done at a later tick.
    (void)pool_.recovery().sweep_departed(Recovery::Need::none, Timeout::zero(), patrol_time_slice);
  }
  // A pool with a delay of its own keeps to that, until room is needed.
  if (pool_.source().settings().quarantine == forever &&
      pool_.recovery().take_news_of_quarantine()) {
    replace_quarantined(brief_lock_patience);
  }
}

void Caretaker::replace_quarantined(Timeout patience) {
  // A stopped member must show before commit_lock is taken, which growth needs. After any failure
  // the quarantine merely goes on.
  (void)pool_.recovery().replace_quarantined(
      patience, [this] { return agent_.ask(Agent::none, Agent::Patience::brief); });
}

void Caretaker::revoke_thread_caches() {
  const core::SharedBits caching = pool_.heap().caching_owners();
  // A stopped member keeps its caches.
  (void)agent_.ask(Agent::revoke_thread_caches, Agent::Patience::brief,
                   [&](heap::Owner owner) { return caching.test(owner); });
}

Result<> Caretaker::release_departed() {
  const os::NoCancel no_cancel;
  PINPOOL_TRY(pool_.recovery().sweep_departed(Recovery::Need::room, membership_.stall_timeout()));
  if (pool_.recovery().take_news_of_quarantine()) replace_quarantined(brief_lock_patience);
  return {};
}

bool Caretaker::make_room() {
  if (!makings_of_room_.has_tokens()) return false;
  const os::NoCancel no_cancel;
  makings_of_room_.spend(cost_of_making_room);
  revoke_thread_caches();
  if (!pool_.recovery().quarantined_members().empty()) {
    (void)agent_.ask(Agent::unpin_near_quarantine, Agent::Patience::brief);
    replace_quarantined(brief_lock_patience);
  }
  return true;
}

std::string Caretaker::explain_use() {
  const os::NoCancel no_cancel;
  if (const process::StateLock lock; !surveys_.has_tokens()) return last_explanation_;
  const Timeout start = os::thread_cpu_time();
  std::string explanation = explain(survey_room(pool_));
  const process::StateLock lock;
  last_explanation_ = explanation;
  surveys_.spend(survey_cost_factor * (os::thread_cpu_time() - start));
  return explanation;
}

Result<> Caretaker::announce_absent() {
  auto announced = agent_.ask(Agent::forget_absent_pages, Agent::Patience::brief);
  if (announced) return {};
  return core::fail(announced.status(),
                    "cannot return pages that other libraries may have registered: {}",
                    announced.error().message());
}

Result<std::size_t> Caretaker::trim() {
  PINPOOL_TRY(pool_.heap().gather());
  if (pool_.is_window()) return 0;
  // This also shows that all are running, before commit_lock is taken.
  if (auto revoked = agent_.ask(Agent::revoke_thread_caches, Agent::Patience::full); !revoked) {
    return core::fail(revoked.status(), "cannot trim: {}", revoked.error().message());
  }
  replace_quarantined(membership_.stall_timeout());
  return pool_.heap().residency().trim();
}

}  // namespace pinpool::pool
