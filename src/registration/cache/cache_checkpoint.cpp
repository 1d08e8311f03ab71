// A cache across a checkpoint.

#include "registration/cache/cache_checkpoint.hpp"

#include <set>
#include <thread>

#include "core/error.hpp"

namespace pinpool {

using cache::Entry;
using registration::SavedEntry;
namespace state = cache::state;

namespace {

SavedEntry save(const Entry& entry) {
  core::Range range = entry.range();
  // A request must not run past its allocations, which need not fill their pages.
  if (entry.is(state::by_buffer_id)) {
    range = range.common(registration::pin_of(entry.parts.all().front()).buffers->extent());
  }
  return {range, entry.state.load()};
}

bool shows_that_memory_is_gone(const Error& error) noexcept {
  return error.status() == Status::invalid_argument && error.system_errno() != EINVAL;
}

}  // namespace

registration::FrozenCache::FrozenCache(detail::CacheState& cache)
    : cache_(cache), freeze_(cache.entries_) {
  freeze_.for_each_listed([this](const Entry& entry) {
    if (entry.is(state::persistent)) persistent_.push_back(save(entry));
  });
}

void registration::FrozenCache::name_held(core::ShortList& holdings) const {
  const std::string where = core::format(" with {}", cache_.pinner_.traits().name);
  for (const Entry* entry : freeze_.held()) holdings.add("a registration", entry->range(), where);
}

void registration::FrozenCache::give_up() noexcept {
  cache_.saved_.splice(cache_.saved_.end(), persistent_);
  freeze_.hide_all();
  cache_.reported_unpins_ = cache_.ledger_.unpinned();
}

namespace detail {

void CacheState::count_unpins_from_now() noexcept {
  const Lock lock(entries_.mutex());
  reported_unpins_ = ledger_.unpinned();
}

Result<> CacheState::suspend(CheckpointReport& report) {
  (void)cache::await_events(false, cache::brief_patience);
  Lock lock(entries_.mutex());
  apply_events();
  for (;;) {
    ledger_.unpin_all_unused(lock);
    if (entries_.size() == 0 && !ledger_.await_room(lock)) break;
    // A lookup that is about to fail has one.
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  }
  report_unpins(report);
  auto unpinned = check_none_refused();
  has_pins_from_before_ = !unpinned;
  return unpinned;
}

void CacheState::report_unpins(CheckpointReport& report) noexcept {
  const std::uint64_t unpinned = ledger_.unpinned();
  report.unpinned += unpinned - std::exchange(reported_unpins_, unpinned);
}

Result<> CacheState::restore(CheckpointReport& report) {
  // They would take the room, or the pages, of those that come back.
  if (Lock lock(entries_.mutex()); has_pins_from_before_) {
    ledger_.unpin_all_unused(lock);
    report_unpins(report);
    has_pins_from_before_ = !check_none_refused();
  }
  for (;;) {
    // It stays in the list while it is pinned, so that an invalidation meanwhile is not missed.
    SavedEntry next;
    {
      const Lock lock(entries_.mutex());
      if (saved_.empty()) return {};
      next = saved_.front();
    }
    const auto [range, bits] = next;
    const Flags ordering = (bits & state::relaxed) != 0 ? Flags::relaxed_ordering : Flags::none;
    const auto hold =
        acquire({range.bytes(), Access{bits & state::rights}, Flags::persist | ordering});
    Lock lock(entries_.mutex());
    if (saved_.empty() || saved_.front() != next) {
      lock.unlock();
      // Other memory may have taken the addresses of a pool that has closed.
      if (hold) deregister(*hold);
      continue;
    }
    if (!hold && !shows_that_memory_is_gone(hold.error())) return core::Failure(hold.error());
    saved_.pop_front();
    lock.unlock();
    if (hold && hold->entry().is(state::persistent)) {
      report.repinned += hold->entry().parts.all().size();
    } else {
      ++report.lost;
    }
    if (hold) release(*hold);
  }
}

std::vector<core::Range> CacheState::ranges_held_beside(
    std::span<const Registration> registrations) const {
  std::set<const Entry*> known;
  for (const Registration& each : registrations) known.insert(&Caches::hold_of(each).entry());
  std::vector<core::Range> others;
  const Lock lock(entries_.mutex());
  entries_.for_each([&](const Entry& entry) {
    if (!known.contains(&entry)) others.push_back(entry.range());
  });
  return others;
}

Result<> CacheState::check_replacement(const Device& device) const {
  const Lock lock(entries_.mutex());
  PINPOOL_TRY(check_replaces(device.traits(), pinner_.traits()));
  if (ledger_.is_empty()) return {};
  return core::fail(Status::busy,
                    "cannot replace {} while it has {} pinned; give the event checkpoint first",
                    pinner_.traits().name, core::size_text(ledger_.bytes()));
}

void CacheState::replace_device(std::shared_ptr<Device> device) noexcept {
  const Lock lock(entries_.mutex());
  pinner_.replace_device(std::move(device));
  ledger_.forget_device();
}

const Device* CacheState::device() const noexcept {
  const Lock lock(entries_.mutex());
  return is_closed_ ? nullptr : pinner_.device();
}

}  // namespace detail
}  // namespace pinpool
