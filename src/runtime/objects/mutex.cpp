// A Mutex names its holder by member id, as heap::MemberLock does, but its waiters sleep on a futex
// and wait for as long as they are asked to. They wake now and then to ask whether the holder
// lives.
//
// The id is stored xor the pool's salt. A mutex that a snapshot caught locked then names no member
// of the restored pool, and counts as left by a dead one.

#include <pinpool/objects.hpp>

#include <bit>

#include "os/event_count.hpp"
#include "runtime/pool_around.hpp"

namespace pinpool {
namespace {

using detail::PoolState;

constexpr unsigned spins_before_sleep = 200;
/// Only a mutex's own waiters ask about its holder, so this does not grow with the members.
constexpr Timeout longest_sleep = std::chrono::milliseconds(50);

// A Mutex's word is 0, or has the holder above these two bits. Its low half is the futex, so that
// an unlock is one exchange, after which the next holder may free the mutex.
constexpr std::uint64_t contended = 1;
constexpr std::uint64_t locked = 2;
constexpr unsigned holder_shift = 2;

std::uint64_t word_for(const pool::Membership& membership) noexcept {
  return (static_cast<std::uint64_t>(membership.self()) ^ membership.salt()) << holder_shift |
         locked;
}

MemberId holder_in(std::uint64_t word, const pool::Membership& membership) noexcept {
  return MemberId{(word ^ membership.salt() << holder_shift) >> holder_shift};
}

std::atomic<std::uint32_t>& futex_in(std::atomic<std::uint64_t>& word) noexcept {
  static_assert(std::endian::native == std::endian::little);
  return reinterpret_cast<std::atomic<std::uint32_t>&>(word);
}

bool has_gone(const pool::Membership& membership, MemberId member) noexcept {
  return !membership.was_ever_member(member) || !membership.is_alive(member);
}

}  // namespace

void Mutex::Guard::unlock() noexcept {
  Mutex* mutex = std::exchange(mutex_, nullptr);
  if (mutex == nullptr || PoolState::find(pool_) == nullptr) return;
  if ((mutex->word_.exchange(0) & contended) != 0) os::futex_wake(futex_in(mutex->word_), 1);
}

Result<Mutex::Guard> Mutex::lock(TimeLimit timeout) {
  // The caller keeps the pool open, since the mutex lies in it. A window would not do: its members
  // are one process's own.
  const auto found = runtime::with_pool_around<runtime::Windows::skipped>(
      this, [](PoolState& pool) -> Result<PoolState*> {
        PINPOOL_TRY(pool.ensure_member());
        return &pool;
      });
  PINPOOL_TRY(found);
  const pool::Membership& membership = (*found)->membership();
  const std::uint64_t key = (*found)->membership_key();
  const std::uint64_t self = word_for(membership);
  for (unsigned spin = 0; spin < spins_before_sleep; ++spin, os::cpu_relax()) {
    if (std::uint64_t seen = word_.load(std::memory_order_relaxed);
        seen == 0 && word_.compare_exchange_strong(seen, self)) {
      return Guard(this, key, false);
    }
  }
  for (const core::Countdown deadline(timeout);;) {
    // Others may be asleep, so whoever comes this far leaves the mutex contended.
    std::uint64_t seen = word_;
    if (seen == 0 || has_gone(membership, holder_in(seen, membership))) {
      if (word_.compare_exchange_strong(seen, self | contended)) return Guard(this, key, seen != 0);
      continue;
    }
    if (!word_.compare_exchange_strong(seen, seen | contended)) continue;
    if (deadline.passed()) {
      return core::guarded([&]() -> Result<Guard> {
        return core::fail(Status::timed_out, "member {} has held the mutex for all of {}",
                          static_cast<std::uint64_t>(holder_in(seen, membership)),
                          core::duration_text(timeout));
      });
    }
    os::cancellation_point();
    (void)os::futex_wait(futex_in(word_), static_cast<std::uint32_t>(seen | contended),
                         deadline.next_sleep(longest_sleep));
  }
}

Result<> Condition::wait(Mutex::Guard& guard, const std::function<bool()>& is_ready,
                         TimeLimit timeout) {
  Mutex* mutex = guard.mutex_;
  PoolState* pool = mutex != nullptr ? PoolState::find(guard.pool_) : nullptr;
  if (pool == nullptr) {
    return core::fail_literal(Status::invalid_argument,
                              "cannot wait with a guard that has been unlocked, has outlived its "
                              "pool or was inherited through fork");
  }
  // A Countdown would take a long wait for the mutex for a stop, and leave it out.
  for (const core::Deadline deadline(timeout); !is_ready();) {
    if (deadline.passed())
      return core::fail_literal(Status::timed_out, "the condition was not met within the timeout");
    const std::uint32_t sleepers = os::announce_sleep(sleepers_);
    guard.unlock();
    os::cancellation_point();
    // The sleep is short, since a member may die between its change and its notification.
    (void)os::futex_wait(sleepers_, sleepers, std::min(deadline.remaining(), longest_sleep));
    auto again = mutex->lock();
    PINPOOL_TRY(again);
    guard.mutex_ = std::exchange(again->mutex_, nullptr);
    if (again->holder_died_) {
      guard.holder_died_ = true;
      return core::fail_literal(Status::peer_gone,
                                "a member died with the mutex locked, so what it guards may be "
                                "half changed");
    }
  }
  return {};
}

void Condition::notify_one() noexcept { os::wake_one_announced(sleepers_); }

void Condition::notify_all() noexcept { os::wake_all_announced(sleepers_); }

}  // namespace pinpool
