#include "registration/cache/miss.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "pool/state/pool_state.hpp"
#include "process/log.hpp"

namespace pinpool::registration {
namespace {

using cache::Entry;
using cache::Hold;
using core::Range;
namespace state = cache::state;

constexpr std::uint32_t remote_rights = state::rights & ~static_cast<unsigned>(Access::local_write);
constexpr std::size_t max_pieces = std::size_t{1} << 20U;

constexpr const char* events_are_pending =
    "other threads kept unmapping or discarding watched memory, so no entry could be checked";
constexpr const char* pages_changed = "the pages changed while they were being pinned";

std::uint32_t rights_of(const Entry& entry) noexcept { return entry.state.load() & state::rights; }

Flags ordering_of(std::uint32_t bits) noexcept {
  return (bits & state::relaxed) != 0 ? Flags::relaxed_ordering : Flags::none;
}

/// Whether an entry with that range and state makes another needless.
bool replaces(Range range, std::uint32_t bits, const Entry& other) noexcept {
  // One that is not split may lie across two pieces of one that is.
  return range.contains(other.range()) && !other.is(state::persistent) &&
         cache::RangeCache::serves(bits, other.state & (state::rights | state::relaxed)) &&
         other.is(bits & state::split);
}

/// Lets go of a lock for a scope, also if that throws.
class Unlocked {
 public:
  explicit Unlocked(Lock& lock) noexcept : lock_(lock) { lock_.unlock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock_.lock(); }

 private:
  Lock& lock_;
};

}  // namespace

Miss::Miss(detail::CacheState& cache, const Wish& wish, Events events, bool saw_stale) noexcept
    : cache_(cache),
      wish_(wish),
      events_(events),
      saw_stale_(saw_stale),
      lock_(cache.entries_.mutex()),
      attempted_(wish.pages) {}

Miss::~Miss() {
  if (!is_listed_) return;
  abandon_attempt();
  Miss** link = &cache_.misses_;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  cache_.miss_ended_.notify_all();
  // What the new entry has replaced.
  cache_.ledger_.unpin_unused(lock_);
}

void Miss::spoil(Miss* list, Range range) noexcept {
  for (; list != nullptr; list = list->next_) {
    if (range.overlaps(list->wish_.run)) list->request_changed_ = true;
    if (range.overlaps(list->attempted_)) list->attempt_changed_ = true;
  }
}

bool Miss::must_wait_for(const Miss& other) const noexcept {
  if (!cache_.pinner_.traits().overlap) return other.wish_.pages.overlaps(wish_.pages);
  // Threads that all want one large buffer would otherwise each pin it.
  return !wish_.bypass && !other.wish_.bypass && !other.is_uncached_ &&
         other.wish_.pages.contains(wish_.pages) &&
         cache::RangeCache::serves(other.wish_.bits | state::listed, wish_.bits);
}

Hold Miss::wait_for_turn() {
  for (;; cache_.miss_ended_.wait(lock_)) {
    cache_.apply_events();
    if (const Hold hold =
            wish_.bypass ? Hold() : cache_.look_up_fresh(lock_, wish_, events_, saw_stale_))
      return hold;
    const Miss* other = cache_.misses_;
    while (other != nullptr && !must_wait_for(*other)) other = other->next_;
    if (other == nullptr) break;
  }
  next_ = std::exchange(cache_.misses_, this);
  is_listed_ = true;
  return {};
}

Result<> Miss::classify_memory() {
  const Unlocked unlocked(lock_);
  PINPOOL_TRY(cache_.pinner_.check_usable());
  // A registration for one use needs no watch, unless others are to share its pins.
  const bool is_alone = wish_.bypass && cache_.pinner_.traits().overlap;
  Monitor monitor = cache_.settings_.monitor;
  if (is_alone && monitor == Monitor::automatic) monitor = Monitor::off;
  auto memory = classify(wish_.bytes, wish_.pages, Access{wish_.bits & state::rights}, monitor,
                         cache_.settings_.grows_pools);
  PINPOOL_TRY(memory);
  PINPOOL_TRY(detail::check_can_pin(cache_.pinner_.traits(), memory->memory));
  memory_ = std::move(*memory);
  // The entry that could not be checked is most likely valid, and stays.
  if (memory_.is_watched && events_ != Events::complete && saw_stale_) {
    const bool has_read_only_pages = memory_.has_read_only_pages;
    memory_ = {};
    memory_.has_read_only_pages = has_read_only_pages;
    memory_.why_not_trusted = events_are_pending;
  }

  const char* reason = wish_.bypass ? nullptr : memory_.why_not_trusted;
  if (reason != nullptr && cache_.fallback_.exchange(reason) != reason) {
    process::log(LogLevel::warning, "a registration is not cached: {}", reason);
  }
  // Without a thread of the library's, the descriptor tells of what there is to unpin.
  if (is_trusted() && !wish_.bypass) (void)cache_.ledger_.allow_background();
  return {};
}

void Miss::hide_freed_buffers() noexcept {
  const auto is_freed = [&](const Entry& entry) {
    if (!entry.is(state::by_buffer_id)) return false;
    const auto has_given_way = [&](cache::Part* part) {
      return !memory_.buffers || memory_.buffers->displace(*pin_of(part).buffers);
    };
    if (std::ranges::none_of(entry.parts.all(), has_given_way)) return false;
    saw_stale_ = saw_stale_ || (entry.range().contains(wish_.pages) &&
                                cache::RangeCache::serves(entry.state, wish_.bits));
    return true;
  };
  const std::size_t hidden =
      cache_.entries_.hide(memory_.buffers ? memory_.trusted : wish_.pages, is_freed);
  cache_.counted_.invalidated += hidden;
  if (hidden != 0) cache_.entries_.end_hidden();
}

bool Miss::is_same_memory(const Pin& pin) const noexcept {
  if (!memory_.buffers || !pin.buffers) return memory_.buffers == pin.buffers;
  return memory_.buffers->include(*pin.buffers);
}

bool Miss::is_same_memory(const Entry& entry) const noexcept {
  if (!entry.is(state::by_buffer_id)) return !memory_.buffers;
  return std::ranges::all_of(entry.parts.all(),
                             [&](cache::Part* part) { return is_same_memory(pin_of(part)); });
}

Result<Hold> Miss::serve(cache::Lane& lane) {
  if (const Hold hold = wait_for_turn()) {
    lane.count(cache::Tally::valid);
    return hold;
  }
  wish_.bits |= static_cast<unsigned>(cache_.pinner_.traits().implied);
  PINPOOL_TRY(classify_memory());
  hide_freed_buffers();
  if (!memory_.has_read_only_pages) {
    wish_.bits |= static_cast<unsigned>(cache_.pinner_.traits().implied_if_writable);
  }
  is_uncached_ = !is_trusted();
  if (is_uncached_) cache_.miss_ended_.notify_all();
  auto hold = try_plans();
  if (!wish_.bypass && !is_for_lack_of_events(hold.status(), events_)) {
    ++(saw_stale_ ? cache_.counted_.invalid : cache_.counted_.miss);
  }
  return hold;
}

bool Miss::is_for_lack_of_events(Status failure, Events events) noexcept {
  return events == Events::incomplete &&
         (failure == Status::busy || failure == Status::limit_reached ||
          failure == Status::out_of_memory);
}

Result<Hold> Miss::try_plans() {
  const Plan as_asked{wish_.pages, wish_.bits & state::rights};
  if (can_build_on_others() && !wish_.bypass) {
    if (const Plan merged = with_neighbours(with_all_rights(as_asked));
        merged.range != as_asked.range) {
      if (auto hold = carry_out(merged)) return hold;
    }
    if (const Plan wider = with_all_rights(as_asked); wider != as_asked) {
      if (auto hold = carry_out(wider)) return hold;
    }
  }
  return carry_out(as_asked);
}

bool Miss::is_compatible(const Entry& entry) const noexcept {
  return ((entry.state ^ wish_.bits) & state::relaxed) == 0 && is_same_memory(entry) &&
         !(memory_.has_read_only_pages && writes(Access{rights_of(entry)}));
}

// Only from entries that cover all of it, so that no right spreads to other pages.
Miss::Plan Miss::with_all_rights(Plan plan) const {
  for (const Entry* entry : cache_.entries_.overlapping(plan.range)) {
    if (entry->range().contains(plan.range) && is_compatible(*entry)) {
      plan.rights |= rights_of(*entry);
    }
  }
  return plan;
}

// An entry is taken in only if it is at most twice as large as what has been gathered so far. Then
// a page's entry grows by a constant factor every few times that the page is pinned again.
Miss::Plan Miss::with_neighbours(Plan plan) const {
  if (!cache_.pinner_.traits().overlap || (wish_.bits & state::persistent) != 0 ||
      !cache_.settings_.leave_pinned) {
    return plan;
  }
  if (memory_.trusted.contains(wish_.run) && plan.rights == (wish_.bits & state::rights)) {
    plan.range = wish_.run;
  }
  // Entries that merely touch cost nothing but keys, so they merge only once those are scarce.
  const std::uintptr_t reach = cache_.ledger_.is_crowded() ? 1 : 0;
  for (Range before; std::exchange(before, plan.range) != plan.range;) {
    for (const Entry* entry :
         cache_.entries_.overlapping({before.begin - reach, before.end + reach})) {
      const Range range = entry->range();
      if (((rights_of(*entry) ^ plan.rights) & remote_rights) == 0 && is_compatible(*entry) &&
          !entry->is(state::persistent) && memory_.trusted.contains(range) &&
          range.size() / 2 <= plan.range.size() &&
          plan.range.hull(range).size() <= cache_.settings_.max_piece) {
        plan = {plan.range.hull(range), plan.rights | rights_of(*entry)};
      }
    }
  }
  return plan;
}

Result<Hold> Miss::carry_out(const Plan& plan) {
  const bool is_merged = plan.range != wish_.pages;
  attempted_ = plan.range;
  attempt_changed_ = request_changed_;
  auto hold = [&]() -> Result<Hold> {
    auto gaps = find_gaps(plan);
    PINPOOL_TRY(gaps);
    PINPOOL_TRY(add_pins(*gaps, plan.rights, is_merged));
    PINPOOL_TRY(pin(plan.range, is_merged));
    // More than was asked for rests on entries, which must still be valid now that it is pinned.
    if (is_merged || plan.rights != (wish_.bits & state::rights)) {
      cache_.apply_events();
      if (attempt_changed_) return core::fail_literal(Status::busy, pages_changed);
    }
    if (const Unlocked unlocked(lock_); true) cache_.pinner_.announce(new_pins_);
    return publish(plan);
  }();
  abandon_attempt();
  return hold;
}

Result<std::vector<Range>> Miss::find_gaps(const Plan& plan) {
  if (cache_.pinner_.traits().overlap) return std::vector{plan.range};
  const auto is_usable = [&](const Pin* pin) {
    return pin->is_shareable && can_build_on_others() && is_same_memory(*pin) &&
           has(pin->piece.access, Access{plan.rights}) &&
           pin->piece.flags == ordering_of(wish_.bits);
  };
  std::vector<Pin*> pins;
  for (;;) {
    pins = cache_.ledger_.pins_on(plan.range);
    const auto obstacle = std::ranges::find_if_not(pins, is_usable);
    if (obstacle == pins.end()) break;
    PINPOOL_TRY(clear_away(**obstacle));
  }
  std::vector<Range> gaps;
  gaps.reserve(pins.size() + 1);
  std::uintptr_t reached = plan.range.begin;
  for (Pin* pin : pins) {
    if (pin->range().begin > reached) gaps.push_back({reached, pin->range().begin});
    reached = pin->range().end;
    attempted_ = attempted_.hull(pin->range());
    ++pin->users;
  }
  if (reached < plan.range.end) gaps.push_back({reached, plan.range.end});
  shared_pins_ = std::move(pins);
  return gaps;
}

Result<> Miss::clear_away(const Pin& obstacle) {
  const Range range = obstacle.range();
  const char* state_of_it =
      obstacle.is_shareable ? "with other rights or ordering" : "in a way that may be stale by now";
  if (!is_same_memory(obstacle)) state_of_it = "for another allocation";
  std::vector<Entry*> users = cache_.entries_.overlapping(range);
  std::erase_if(users, [](const Entry* entry) { return entry->is(state::persistent); });
  const bool ended_some = cache_.entries_.end_idle(users) != 0;
  if (cache_.ledger_.unpin_unused(lock_) != 0 || ended_some || cache_.ledger_.await_room(lock_)) {
    return {};
  }
  return core::fail(
      Status::busy,
      "cannot pin {} at {:#x}: the registrar cannot pin a page twice, and {} at {:#x} "
      "are pinned {}; release or flush that registration first",
      core::size_text(wish_.pages.size()), wish_.pages.begin, core::size_text(range.size()),
      range.begin, state_of_it);
}

Result<> Miss::add_pins(const std::vector<Range>& gaps, std::uint32_t rights, bool is_merged) {
  const std::size_t step = cache_.settings_.max_piece;
  std::size_t bytes = 0;
  std::size_t pieces = 0;
  for (const Range gap : gaps) {
    bytes += gap.size();
    pieces += (gap.size() - 1) / step + 1;
  }
  if (pieces > max_pieces) {
    return core::fail(Status::limit_reached,
                      "cannot pin {} in pieces of {}: a registration has at most {} pieces",
                      core::size_text(bytes), core::size_text(step), max_pieces);
  }
  new_pins_.reserve(pieces);
  PINPOOL_TRY(cache_.ledger_.reserve(lock_, bytes, !is_merged));
  reserved_bytes_ = bytes;
  if (is_merged) transit_.emplace(cache_.ledger_);
  for (Range gap : gaps) {
    while (gap.size() != 0) {
      const Range piece{gap.begin, gap.begin + std::min(gap.size(), step)};
      Pin& pin = cache_.ledger_.add_pin(piece, Access{rights}, ordering_of(wish_.bits));
      pin.memory = memory_.memory;
      pin.device = memory_.device;
      pin.buffers = memory_.buffers;
      new_pins_.push_back(&pin);
      *reserved_bytes_ -= piece.size();
      gap.begin = piece.end;
    }
  }
  return {};
}

Result<> Miss::pin(Range range, bool is_merged) {
  for (unsigned attempt = 0;; ++attempt) {
    int error = 0;
    bool is_checked = true;
    const std::uint64_t unpinned = cache_.ledger_.unpinned();
    {
      const Unlocked unlocked(lock_);
      if (attempt == 0 && memory_.pool_token != 0)
        PINPOOL_TRY(Pinner::record(new_pins_, range, memory_.pool_token));
      if (cache_.settings_.grows_pools && memory_.pool_token != 0) {
        const auto pinned = cache_.pinner_.pin_and_grow(
            new_pins_, range, *detail::PoolState::find(memory_.pool_token));
        PINPOOL_TRY(pinned);
        error = *pinned;
      } else {
        error = cache_.pinner_.pin(new_pins_);
      }
      if (error == 0 && is_merged && memory_.is_watched)
        is_checked = cache::await_events(true, cache::brief_patience);
    }
    if (!is_checked) attempt_changed_ = true;
    if (error == 0) return {};
    const bool lacks_room = error == ENOMEM || error == EAGAIN || error == ENOSPC;
    if (lacks_room && (is_merged ? attempt == 0 && unpin_merged_early(range)
                                 : cache_.ledger_.relieve_device(lock_, attempt, unpinned)))
      continue;
    std::size_t others = cache_.ledger_.bytes();
    for (const Pin* pin : new_pins_) others -= pin->piece.length;
    const Unlocked unlocked(lock_);
    return core::Failure(cache_.pinner_.pin_error(error, memory_.memory, range, others));
  }
}

// A device that is known to be full has no key for the merge that would free some.
bool Miss::unpin_merged_early(Range range) {
  if (!cache_.ledger_.is_crowded()) return false;
  std::vector<Entry*> merged = cache_.entries_.overlapping(range);
  const std::uint32_t bits = static_cast<unsigned>(new_pins_.front()->piece.access) |
                             (wish_.bits & state::relaxed) | state::listed;
  std::erase_if(merged, [&](const Entry* entry) {
    return !replaces(range, bits, *entry) || !is_same_memory(*entry);
  });
  cache_.entries_.end_idle(merged);
  return cache_.ledger_.unpin_unused(lock_) != 0;
}

Hold Miss::publish(const Plan& plan) {
  std::vector<cache::Part*> parts(new_pins_.begin(), new_pins_.end());
  parts.insert(parts.end(), shared_pins_.begin(), shared_pins_.end());
  std::ranges::sort(parts, {}, [](cache::Part* part) { return pin_of(part).piece.base; });
  std::uint32_t bits = plan.rights | (wish_.bits & state::relaxed);
  const bool is_fresh = is_trusted() && !request_changed_;
  const bool is_cached = is_fresh && !attempt_changed_ && !wish_.bypass;
  if (is_cached) {
    bits |= state::listed | (wish_.bits & state::persistent);
    if (cache_.settings_.leave_pinned || (bits & state::persistent) != 0) bits |= state::kept;
    if (memory_.is_watched)
      bits |= state::watched | (cache_.settings_.strict ? state::rechecked : 0);
    if (memory_.buffers) bits |= state::by_buffer_id;
    if (parts.size() > 1 && cache_.pinner_.traits().overlap) bits |= state::split;
  }
  const Range range = pin_of(parts.front()).range().hull(pin_of(parts.back()).range());
  const Hold hold = cache_.entries_.add(range, bits | WriteTracker::bits_for(bits, parts), parts);
  cache_.writes_.on_added(hold.entry());

  for (Pin* pin : new_pins_) {
    pin->is_shareable = is_fresh;
    pin->claim = memory_.claim;
  }
  new_pins_.clear();
  shared_pins_.clear();
  if (is_cached) {
    cache_.entries_.hide(range, [&](const Entry& entry) {
      return &entry != &hold.entry() && replaces(range, bits, entry) && is_same_memory(entry);
    });
    cache_.entries_.end_hidden();
  } else {
    ++cache_.counted_.uncached;
    if (is_trusted() && !wish_.bypass) cache_.fallback_ = pages_changed;
  }
  return hold;
}

void Miss::abandon_attempt() noexcept {
  for (auto* pins : {&new_pins_, &shared_pins_}) {
    for (Pin* pin : *pins) cache_.ledger_.stop_using(*pin);
    pins->clear();
  }
  if (const auto bytes = std::exchange(reserved_bytes_, {})) cache_.ledger_.end_reservation(*bytes);
  transit_.reset();
}

}  // namespace pinpool::registration
