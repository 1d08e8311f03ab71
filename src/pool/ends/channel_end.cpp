// The half of ChannelEnd that opens, sends, receives and allocates.
#include "pool/ends/channel_end.hpp"

#include "core/defaults.hpp"
#include "core/error.hpp"
#include "pool/channels/queued_room.hpp"
#include "pool/ends/spinner.hpp"

namespace pinpool::detail {
namespace {

using namespace std::chrono_literals;
using core::fail;
using pool::Ring;
using pool::Role;

/// These polls take about a microsecond. Reading the clock or pausing in that time would only add
/// latency.
constexpr unsigned eager_polls = 1024;

}  // namespace

ChannelEnd::ChannelEnd(Setup setup)
    : pool_(std::move(setup.pool)),
      options_(setup.options),
      kind_(setup.kind),
      role_(setup.role),
      when_full_(role_ == Role::sender ? options_.when_full.value_or(defaults::channel::when_full)
                                       : WhenFull::block),
      spin_(options_.spin.value_or(defaults::channel::spin)),
      name_(setup.name) {}

Result<> ChannelEnd::attach() {
  auto side = OpenSide::open(pool_, name_, kind_, role_, options_);
  PINPOOL_TRY(side);
  side_ = std::move(*side);
  ring_ = side_->ring();
  return {};
}

Result<> ChannelEnd::attach_and_open() {
  PINPOOL_TRY(attach());
  reported_dead_ = side_->peers().last_dead.load();
  is_open_ = true;
  has_fast_path_ = kind_ == pool::ChannelKind::channel;
  return {};
}

void ChannelEnd::adopt(std::shared_ptr<OpenSide> side, const Ring& ring) noexcept {
  side_ = std::move(side);
  ring_ = ring;
  if (side_) reported_dead_ = side_->peers().last_dead.load();
  is_open_ = true;
}

void ChannelEnd::forget_parent() noexcept {
  is_open_ = has_fast_path_ = is_polled_ = false;
  // A thread that the child does not have may have held the mutex.
  process::reset_after_fork(reopening_);
}

Result<> ChannelEnd::reopen(Timeout timeout) noexcept {
  if (kind_ == pool::ChannelKind::reply) {
    return core::fail_literal(Status::invalid_argument,
                              "cannot send or receive a reply that was inherited through fork");
  }
  const core::CallLimit limit(timeout);
  return pool_->as_member([&]() -> Result<> {
    const std::lock_guard lock(reopening_);
    return is_open_ ? Result<>() : attach_and_open();
  });
}

inline unsigned ChannelEnd::first_polls(Timeout timeout) const noexcept {
  const bool was_woken = heap::read(ring_.side(role_).waker_cpu) != 0;
  const bool spins = timeout > 0ns && (was_woken ? spin_time() : spin_) > 0ns;
  return spins && !Spinner::shares_processor() ? eager_polls : 0;
}

inline bool ChannelEnd::is_ready_within(unsigned polls) const noexcept {
  for (; polls != 0; --polls) {
    if (ring_.is_ready(role_)) return true;
  }
  return false;
}

inline bool ChannelEnd::is_only_member_on_side() const noexcept {
  const core::SharedBits members = pool::members_of(ring_.side(role_));
  const heap::MemberIndex self = pool_->membership().own_index();
  return !ring_.side(role_).has_dropper.load(std::memory_order_relaxed) && !members.any(0, self) &&
         !members.any(self + 1U, pool_->membership().last_used() + 1U);
}

core::Failure ChannelEnd::refusal(Ring::Outcome outcome, Timeout wait_limit) const {
  if (outcome == Ring::Outcome::stalled) {
    return ring_.side(role_).lock.stalled("this side of the channel", wait_limit);
  }
  if (role_ == Role::receiver) return ring_.receive_error(outcome, wait_limit);
  return fail(Status::invalid_argument, "cannot send a block that was freed or sent meanwhile");
}

Result<> ChannelEnd::make_room(Timeout timeout) {
  if (when_full_ == WhenFull::fail) {
    auto ready = wait(core::Countdown(0ns));
    if (ready.status() != Status::timed_out) return ready;
    return core::fail_literal(Status::limit_reached, "the channel is full");
  }
  return drop_oldest(Ring::Unless::has_room, timeout);
}

Result<> ChannelEnd::drop_oldest(Ring::Unless unless, Timeout timeout) {
  const Timeout wait_limit = lock_wait_limit(timeout);
  const Ring::Outcome outcome = ring_.drop_oldest(unless, wait_limit);
  if (outcome == Ring::Outcome::done) return {};
  return ring_.receive_error(outcome, wait_limit);
}

template <class Attempt>
inline Result<> ChannelEnd::transfer(Timeout timeout, pool::Pace pace, bool is_ready,
                                     const Attempt& attempt) {
  // The deadline is made only when needed, since reading the clock takes as long as the transfer.
  std::optional<core::Countdown> deadline;
  Result<> result;
  for (;; is_ready = false) {
    if (!is_ready) {
      // A batch ignores this error, so it must not be the one report of a death.
      if (pace == pool::Pace::in_batch && when_full_ != WhenFull::drop_oldest)
        return core::fail_literal(Status::timed_out, "the batch ends");
      if (!deadline) deadline.emplace(timeout);
      result = when_full_ == WhenFull::block ? wait(*deadline) : make_room(deadline->remaining());
      if (!result) break;
    }
    const Timeout wait_limit = lock_wait_limit(deadline ? deadline->remaining() : timeout);
    const Ring::Outcome outcome = attempt(wait_limit);
    if (outcome == Ring::Outcome::done) break;
    // Another end on this side was faster, so the loop waits again.
    if (outcome == Ring::Outcome::must_wait) continue;
    ring_.wake(role_);  // This end may have been the one that was woken.
    if (outcome != Ring::Outcome::refused) return refusal(outcome, wait_limit);
    break;
  }
  refresh_if_polled();
  return result;
}

Result<> ChannelEnd::deliver(const pool::Outgoing& message, Timeout timeout) {
  const bool has_room = ring_.is_ready(Role::sender) ||
                        (when_full_ == WhenFull::block && is_ready_within(first_polls(timeout)));
  return transfer(timeout, message.pace, has_room,
                  [&](Timeout wait_limit) { return ring_.push(message, wait_limit); });
}

inline Result<> ChannelEnd::check_and_deliver(const pool::Outgoing& message, Timeout timeout) {
  if (message.bytes.size() <= max_inline_bytes) return deliver(message, timeout);
  return fail(Status::invalid_argument,
              "cannot send {} bytes inline: the limit is {}; put them in a block",
              message.bytes.size(), max_inline_bytes);
}

Result<> ChannelEnd::send_block(void* block, std::size_t block_size, pool::Outgoing& message,
                                Timeout timeout) {
  return core::catching([&]() -> Result<> {
    PINPOOL_TRY(ensure_open(timeout));
    if (block != nullptr) {
      auto found = pool_->heap().find_owned(block, "send");
      PINPOOL_TRY(found);
      if (block_size > found->location.size) {
        return fail(Status::invalid_argument, "cannot send {} bytes of a block that has {}",
                    block_size, found->location.size);
      }
      message.state = found->state;
      message.block = found->location.offset + 1;
      message.block_size = block_size;
    }
    return check_and_deliver(message, timeout);
  });
}

Result<> ChannelEnd::send_hold(Reference block, const pool::Outgoing& message, Timeout timeout) {
  return core::catching([&]() -> Result<> {
    PINPOOL_TRY(ensure_open(timeout));
    const pool::ShareId id = pool_->shares().find(block);
    if (id == pool::ShareId::none) return pool::Shares::gone();
    Result<> refusal;
    pool::Outgoing with_hold = message;
    with_hold.block = pool::hold_flag | static_cast<std::uint64_t>(id);
    with_hold.refusal = &refusal;
    PINPOOL_TRY(check_and_deliver(with_hold, timeout));
    return refusal;
  });
}

Result<> ChannelEnd::receive(pool::Incoming& message, Timeout timeout) {
  return core::catching([&]() -> Result<> {
    PINPOOL_TRY(ensure_open(timeout));
    const bool has_message = ring_.is_ready(Role::receiver);
    // Taking the side's lock before the message arrives hides the lock's cost. That is done only if
    // no other member needs the lock, which it could not get while this member is stopped.
    const unsigned polls = has_message ? 0 : first_polls(timeout);
    const bool locks_early = polls != 0 && is_only_member_on_side();
    return transfer(timeout, message.pace, has_message || locks_early || is_ready_within(polls),
                    [&](Timeout wait_limit) {
                      return ring_.pop(message, wait_limit, locks_early ? polls : 1);
                    });
  });
}

bool ChannelEnd::has_queued() const noexcept { return ring_.is_ready(Role::receiver); }

bool ChannelEnd::is_starved() const noexcept {
  const Timeout began = idle_wait_began_.load(std::memory_order_relaxed);
  return began != forever && core::monotonic_time() - began >= pool_->membership().stall_timeout();
}

Result<bool> ChannelEnd::drop_for_room(std::size_t size, Timeout timeout) {
  if (when_full_ != WhenFull::drop_oldest ||
      !pool::can_drop_for_room({&ring_, 1}, pool_->heap(), pool_->shares(), size)) {
    return false;
  }
  PINPOOL_TRY(drop_oldest(Ring::Unless::is_empty, timeout));
  return true;
}

Result<heap::Urgency> ChannelEnd::check_wait_for_room(std::size_t size) {
  if (when_full_ == WhenFull::drop_oldest) return heap::Urgency::can_wait;
  probe_if_due();
  if (auto failure = report(find_peer_loss())) return *std::move(failure);
  // What a publisher could not drop to any effect at first, others may have let go of since.
  if (auto dropped = drop_for_room(size, 0ns); dropped.status() != Status::timed_out)
    PINPOOL_TRY(dropped);
  if (when_full_ != WhenFull::block || has_queued()) return heap::Urgency::can_wait;
  Timeout none = forever;
  idle_wait_began_.compare_exchange_strong(none, core::monotonic_time());
  return is_starved() ? heap::Urgency::starved : heap::Urgency::can_wait;
}

Result<void*> ChannelEnd::allocate(std::size_t size, std::size_t alignment, Timeout timeout) {
  constexpr heap::Lifetime lifetime = heap::Lifetime::scoped;
  if (void* block = heap::allocate_cached(pool_->slot(), size, alignment, lifetime)) return block;
  const core::CallLimit limit(timeout);
  return core::catching([&]() -> Result<void*> {
    PINPOOL_TRY(ensure_open(timeout));
    pool_->follow_growth();
    heap::Heap& heap = pool_->heap();
    Result<void*> block = nullptr;
    for (bool may_drop = when_full_ == WhenFull::drop_oldest || kind_ == pool::ChannelKind::topic;
         may_drop;) {
      if (block = heap.allocate_if_room(size, alignment, lifetime); block != nullptr) break;
      const auto has_dropped = drop_for_room(size, timeout);
      PINPOOL_TRY(has_dropped);
      may_drop = *has_dropped;
    }
    if (block == nullptr) {
      block = heap.allocate(
          size, alignment, lifetime, when_full_ == WhenFull::block ? timeout : 0ns,
          [this, size] { return check_wait_for_room(size); },
          // Nothing wakes a publisher when its messages become worth dropping.
          kind_ == pool::ChannelKind::topic ? pool::probe_interval : forever);
    }
    if (block && !is_starved()) idle_wait_began_.store(forever, std::memory_order_relaxed);
    return block;
  });
}

}  // namespace pinpool::detail
