#pragma once

#include <pinpool/options.hpp>
#include <pinpool/result.hpp>

#include <memory>
#include <string>

#include "core/countdown.hpp"
#include "core/deadline.hpp"
#include "core/mutex.hpp"
#include "pool/ends/open_side.hpp"

namespace pinpool::detail {

/// One open end of a channel. The Ring is the queue; this class adds waiting (spin, then a futex),
/// a Bell for poll loops, the policy for a full channel, and reports of lost peers. A "peer loss"
/// is a death on the other side that this end has not reported yet, or the departure of all peers.
///
/// The ends of topics (topic_ends.hpp) and services (service_ends.hpp) derive from it. Their
/// destructors begin with stop_polling().
class ChannelEnd {
 public:
  struct Setup {
    std::shared_ptr<PoolState> pool;
    std::string_view name;
    pool::ChannelKind kind;
    pool::Role role;
    ChannelOptions options;
  };

  template <class End>
  static Result<std::unique_ptr<End>> open(Setup setup) {
    PINPOOL_TRY(setup.options.read_environment());
    auto end = std::make_unique<End>(std::move(setup));
    PINPOOL_TRY(static_cast<ChannelEnd&>(*end).attach_and_open());
    return end;
  }
  explicit ChannelEnd(Setup setup);
  ChannelEnd(const ChannelEnd&) = delete;
  ChannelEnd& operator=(const ChannelEnd&) = delete;
  virtual ~ChannelEnd() { stop_polling(); }

  // In channel_end.cpp.

  /// Sends inline bytes, and passes the ownership of `block` unless that is null.
  [[gnu::always_inline]] Result<> send(void* block, std::size_t block_size,
                                       std::span<const std::byte> bytes, Timeout timeout) {
    if (block != nullptr || bytes.size() > max_inline_bytes ||
        !has_fast_path_.load(std::memory_order_acquire) || !ring_.try_push(bytes)) {
      pool::Outgoing message{.bytes = bytes};
      return send_block(block, block_size, message, timeout);
    }
    refresh_if_polled();
    return {};
  }
  /// Adds the block, which may be null, to `message` in place: a copy would stall on store
  /// forwarding.
  Result<> send_block(void* block, std::size_t block_size, pool::Outgoing& message,
                      Timeout timeout);
  /// Sends `message` with the hold added.
  Result<> send_hold(Reference block, const pool::Outgoing& message, Timeout timeout);
  Result<> receive(pool::Incoming& message, Timeout timeout);
  /// Calls `transfer(index, pace, timeout)` for up to `size` messages, and gives how many have been
  /// sent or received. Only the first waits, and only its error is reported.
  template <class Transfer>
  Result<std::size_t> batch(std::size_t size, Timeout timeout, const Transfer& transfer) {
    if (size == 0) return 0;
    PINPOOL_TRY(transfer(0, pool::Pace::alone, timeout));
    std::size_t count = 1;
    while (count < size && transfer(count, pool::Pace::in_batch, Timeout::zero())) ++count;
    if (count > 1) ring_.wake(opposite(role_), static_cast<unsigned>(count - 1));
    return count;
  }
  /// Allocates a block to send. A full pool is treated as the option when_full treats a full
  /// channel.
  Result<void*> allocate(std::size_t size, std::size_t alignment, Timeout timeout);

  [[nodiscard]] std::size_t capacity() const noexcept { return ring_.capacity(); }
  [[nodiscard]] virtual std::uint64_t dropped() const noexcept { return ring_.dropped(); }
  [[nodiscard]] PoolState& pool() const noexcept { return *pool_; }
  /// Null for the ends of a reply.
  [[nodiscard]] const OpenSide* open_side() const noexcept {
    return kind_ != pool::ChannelKind::reply ? side_.get() : nullptr;
  }
  /// In a child of fork, joins the pool and opens the channel anew. Otherwise does nothing.
  Result<> ensure_open(Timeout timeout = forever) {
    if (is_open_.load(std::memory_order_acquire)) [[likely]] {
      return {};
    }
    return reopen(timeout);
  }

  // In channel_end_waiting.cpp.

  /// Counts the live members on the other side.
  Result<std::size_t> peers();
  /// A file descriptor that is readable when a call would not wait. The first call creates it.
  Result<int> descriptor();
  /// Whether a call would not wait.
  [[nodiscard]] bool is_due() noexcept;
  /// As is_due(), but before it gives false it asks for the bell to be rung at the next change.
  [[nodiscard]] bool is_due_or_announce(const pool::Bell& bell) noexcept;
  /// Checks whether the peers are alive, if a death has been published or some time has passed.
  void probe_if_due() noexcept;
  /// How long a wait spins before it sleeps. Zero if the other side needs this processor.
  [[nodiscard]] Timeout spin_time() const noexcept;
  [[nodiscard]] bool is_interruptible() const noexcept;
  /// Ends all waits, now and later.
  void interrupt() noexcept;

 protected:
  struct PeerLoss {
    bool is_deserted = false;  ///< all peers have gone, after there was one
    bool has_death = false;
    explicit operator bool() const noexcept { return is_deserted || has_death; }
  };

  /// Sets side_ and ring_, at first and again in a child of fork.
  virtual Result<> attach();
  /// Sends a message whose arguments have been checked.
  virtual Result<> deliver(const pool::Outgoing& message, Timeout timeout);
  /// Drops some messages if that helps to make room in the pool for `size` bytes. False if not.
  virtual Result<bool> drop_for_room(std::size_t size, Timeout timeout);
  /// Whether what this end has sent still waits for a receiver.
  [[nodiscard]] virtual bool has_queued() const noexcept;
  /// A ring on which a call would have to wait.
  [[nodiscard]] virtual std::optional<pool::Ring> find_blocker() const noexcept;
  /// Read this before the ring, so that what a peer did before it went is seen first.
  [[nodiscard]] virtual PeerLoss find_peer_loss() noexcept;
  /// The `peer_gone` error for a loss. Each death is reported once, so the result is empty if
  /// another thread has just reported it, and if there is no loss.
  virtual std::optional<core::Failure> report(PeerLoss loss);
  [[nodiscard]] virtual Result<std::size_t> count_peers() { return side_->probe(); }

  /// For the ends of a reply, which are made ready and cannot be opened again.
  void adopt(std::shared_ptr<OpenSide> side, const pool::Ring& ring) noexcept;
  void stop_polling() noexcept;
  void refresh_if_polled() noexcept {
    if (is_polled_.load(std::memory_order_acquire)) refresh_descriptor();
  }
  /// Spins and then sleeps until no ring blocks. Fails on a peer loss, at the deadline, or on a
  /// signal if the end is interruptible.
  Result<> wait(const core::Countdown& deadline);
  /// How long to wait for a side's lock, in a call that has `remaining` left of its timeout.
  [[nodiscard]] Timeout lock_wait_limit(Timeout remaining) const noexcept {
    return std::max(std::min(remaining, pool_->membership().stall_timeout()),
                    core::CallLimit::grace);
  }
  [[nodiscard, gnu::cold]] core::Failure refusal(pool::Ring::Outcome outcome,
                                                 Timeout wait_limit) const;
  [[nodiscard]] bool is_open() const noexcept { return is_open_; }
  /// Such as `channel "jobs"`.
  [[nodiscard]] std::string description() const;

  std::shared_ptr<PoolState> pool_;
  pool::Ring ring_;  // The one that this end sends to or receives from.
  std::shared_ptr<OpenSide> side_;
  ChannelOptions options_;

 private:
  Result<> attach_and_open();
  Result<> reopen(Timeout timeout) noexcept;
  void forget_parent() noexcept;

  Result<> check_and_deliver(const pool::Outgoing& message, Timeout timeout);
  /// The loop of every send and receive: waits until the ring is ready, and calls
  /// `attempt(wait_limit)` until that is done or fails. `is_ready` skips the first wait.
  template <class Attempt>
  [[gnu::always_inline]] Result<> transfer(Timeout timeout, pool::Pace pace, bool is_ready,
                                           const Attempt& attempt);
  /// Applies when_full to a full ring, for a sender that does not block: fails, or drops the oldest
  /// message.
  Result<> make_room(Timeout timeout);
  Result<> drop_oldest(pool::Ring::Unless unless, Timeout timeout);
  /// The `may_wait` callback of Heap::allocate(). Fails after a peer loss, and otherwise tells how
  /// urgent the next attempt is.
  Result<heap::Urgency> check_wait_for_room(std::size_t size);
  /// Whether allocations have waited for stall_timeout with nothing queued.
  [[nodiscard]] bool is_starved() const noexcept;
  /// How often a call that finds the ring not ready polls it before it first reads the clock.
  [[nodiscard]] unsigned first_polls(Timeout timeout) const noexcept;
  [[nodiscard]] bool is_ready_within(unsigned polls) const noexcept;
  [[nodiscard]] bool is_only_member_on_side() const noexcept;
  [[nodiscard]] bool has_peers() const noexcept;
  [[nodiscard]] bool has_unreported_death() const noexcept;
  [[nodiscard]] bool spin(const core::Countdown& deadline) noexcept;
  /// Makes the descriptor readable if a call would not wait. Otherwise clears it, and asks the
  /// other side to ring it at the next change.
  void refresh_descriptor() noexcept;

  pool::ChannelKind kind_;
  pool::Role role_;
  WhenFull when_full_;
  std::atomic<bool> is_open_ = false;
  /// Whether this is an open end of a plain channel.
  std::atomic<bool> has_fast_path_ = false;
  /// Whether descriptor() has opened the bell, which each transfer must then refresh.
  std::atomic<bool> is_polled_ = false;
  std::atomic<bool> is_interrupted_ = false;
  Timeout spin_;
  std::string name_;
  /// When allocations began to wait for room with nothing queued; it spans calls that poll. Reset
  /// to `forever` by an allocation that succeeds before it is starved.
  std::atomic<Timeout> idle_wait_began_ = forever;
  /// The peers' `last_dead`, as this end last reported it.
  std::atomic<MemberId> reported_dead_ = heap::no_member;
  std::atomic<Timeout> next_probe_ = Timeout::zero();
  std::atomic<std::uint64_t> deaths_at_probe_ = 0;
  std::atomic<bool> has_only_dead_peers_ = false;  // At the last probe.
  std::unique_ptr<pool::Bell> bell_;               // Set once, under the StateLock.
  core::Mutex<core::LockRank::channel_reopen> reopening_;
  process::ForkHook fork_hook_{[this] { forget_parent(); }};
};

}  // namespace pinpool::detail
