#pragma once

#include <pinpool/result.hpp>

#include <climits>
#include <cstring>
#include <span>

#include "heap/heap.hpp"
#include "pool/layout/layout.hpp"
#include "pool/members/doorbell.hpp"
#include "pool/sharing/shares.hpp"

namespace pinpool::pool {

constexpr Role opposite(Role role) noexcept {
  return role == Role::sender ? Role::receiver : Role::sender;
}

/// The shared block in a Cell::block, or `none`.
constexpr ShareId hold_in_cell(std::uint64_t block) noexcept {
  return (block & hold_flag) != 0 ? ShareId{block ^ hold_flag} : ShareId::none;
}

/// A message that follows the first of a batch neither waits nor wakes. Ring::wake() comes at the
/// end.
enum class Pace : bool { alone, in_batch };

struct Outgoing {
  std::uint64_t block = 0;   ///< encoded as in Cell::block
  heap::BlockState state{};  ///< the block's state, as it was before any wait
  std::size_t block_size = 0;
  std::span<const std::byte> bytes;
  Result<>* refusal = nullptr;  ///< for a hold: receives the error of Outcome::refused
  ChannelAddress reply_to = ChannelAddress::none;  ///< for a service
  Pace pace = Pace::alone;
};

struct Incoming {
  void* block = nullptr;
  std::size_t block_size = 0;
  ShareId hold = ShareId::none;  ///< set if the block came as a hold
  std::size_t size = 0;
  std::byte* bytes = nullptr;  ///< set by the caller: room for max_inline_bytes
  heap::Lifetime lifetime = heap::Lifetime::scoped;  ///< set by the caller, for a received block
  /// Set by a server. It is called with Outgoing::reply_to while the request is still queued, and
  /// gives false to leave it there.
  const std::function<bool(ChannelAddress)>* before_taking = nullptr;
  Pace pace = Pace::alone;
};

/// What all rings of one member work with.
struct RingContext {
  heap::Heap* heap;
  Shares* shares;
  Doorbell* doorbell;
};

constexpr ChannelAddress make_address(unsigned index, std::uint64_t incarnation) noexcept {
  return ChannelAddress{incarnation << channel_index_bits | index};
}
constexpr unsigned index_of(ChannelAddress address) noexcept {
  return static_cast<unsigned>(static_cast<std::uint64_t>(address) % (1U << channel_index_bits));
}

/// One channel's queue: a bounded MPMC ring with a sequence stamp in each cell, and one lock for
/// the senders and one for the receivers, as in a two-lock queue. Each lock stays in its own side's
/// cache, so only the message's cell crosses between cores. A side logs the block that it is
/// moving, so whoever takes the lock from a dead holder can finish or undo the step.
///
/// A queued hold names the channel and its position. A queued block's state has room only for the
/// low bits of the channel's index, which a repair could not rely on. So a block goes in and out
/// through a state that names the member. The transitions of its heap::StateKind are:
///
///   from     to      by
///   owned    moving  enqueue_block()
///   moving   queued  enqueue_block() or repair_send(), before the cell is published
///   queued   moving  take(), before the head advances
///   moving   owned   take(), or repair_receive() if the head has advanced
///   moving   queued  repair_receive() if the head has not advanced
///
/// A Ring is a cheap view of one incarnation of a record. It is safe to use after that has ended.
class Ring {
 public:
  enum class Outcome { done, must_wait, stalled, bad_block, refused, gone };
  enum Sleeper : std::uint32_t { on_futex = 1, on_bell = 2, on_doorbell = 4 };

  Ring() noexcept = default;
  Ring(ChannelRecord& record, Cell* cells, unsigned index, RingContext context) noexcept;

  [[nodiscard]] ChannelRecord& record() const noexcept { return *record_; }
  [[nodiscard]] ChannelAddress address() const noexcept {
    return make_address(index_, incarnation_);
  }
  /// Whether the record is still in the incarnation of this view.
  [[nodiscard]] bool is_current() const noexcept { return record_->incarnation == incarnation_; }
  [[nodiscard]] unsigned index() const noexcept { return index_; }
  [[nodiscard]] std::size_t capacity() const noexcept { return capacity_; }
  [[nodiscard]] ChannelSide& side(Role role) const noexcept {
    return record_->sides[static_cast<unsigned>(role)];
  }
  [[nodiscard]] Cell& cell_at(std::uint64_t position) const noexcept {
    return cells_[position & mask_];
  }
  [[nodiscard]] bool is_published(std::uint64_t position) const noexcept {
    return cell_at(position).stamp.load() == stamp_for(position);
  }
  [[nodiscard]] heap::BlockState queued_state() const noexcept {
    return heap::make_state(heap::StateKind::queued, index_ % heap::member_index_count);
  }

  /// The fast path of push() for inline bytes alone, which is on a round trip's critical path.
  /// Returns false, with nothing done, unless the lock is free and there is known to be room.
  [[nodiscard, gnu::always_inline]] bool try_push(std::span<const std::byte> bytes) const noexcept {
    {
      ChannelSide& senders = side(Role::sender);
      const auto guard = senders.lock.try_lock(heap_->central().members().self());
      if (!guard) return false;
      const std::uint64_t tail = heap::read(senders.position);
      if (tail >= heap::read(senders.room_end)) return false;
      Cell& cell = cell_at(tail);
      fill(cell, {.bytes = bytes});
      publish(cell, tail, senders);
    }
    wake(Role::receiver);
    return true;
  }
  // In the calls below, `wait_limit` bounds only the wait for the side's lock.
  [[nodiscard]] Outcome push(const Outgoing& message, Timeout wait_limit) const noexcept;
  /// Polls for a message up to `looks` times (not 0), while it holds the receivers' lock.
  [[nodiscard]] Outcome pop(Incoming& message, Timeout wait_limit, unsigned looks) const noexcept;

  enum class Unless : bool { has_room, is_empty };
  /// Removes the oldest message, frees its block or drops its hold, and counts it as dropped. Does
  /// nothing if the condition `unless` is true.
  [[nodiscard]] Outcome drop_oldest(Unless unless, Timeout wait_limit) const noexcept;
  /// As drop_oldest(), but counts nothing, and returns `must_wait` if the ring is empty.
  [[nodiscard]] Outcome discard_oldest(Timeout wait_limit) const noexcept;
  /// Waits for sends that are under way, discards all messages, and gives their number. The caller
  /// has raised the incarnation, so that no more can come.
  [[nodiscard]] Result<std::size_t> drain(Timeout wait_limit) const;
  /// Frees a received block, or drops a received hold.
  void release_payload(const Incoming& message) const noexcept;
  /// The error for an Outcome of `stalled` or `bad_block` on the receivers' side.
  [[nodiscard, gnu::cold]] core::Failure receive_error(Outcome outcome, Timeout wait_limit) const;
  [[nodiscard]] std::size_t queued() const noexcept;
  [[nodiscard]] std::uint64_t dropped() const noexcept { return record_->dropped.load(); }

  /// Whether a sender would find room, or a receiver a message.
  [[nodiscard]] bool is_ready(Role role) const noexcept {
    const auto& head = side(Role::receiver).position;
    if (role == Role::receiver) return is_published(head.load());
    const ChannelSide& senders = side(Role::sender);
    const std::uint64_t tail = senders.position.load();
    return tail < senders.room_end.load(std::memory_order_relaxed) ||
           tail < head.load() + capacity_;
  }

  /// Asks the other side for a wake-up on the futex, and returns its value. The caller must then
  /// test is_ready() again before it sleeps.
  [[nodiscard]] std::uint32_t announce(Role role) const noexcept {
    return announce(role, on_futex);
  }
  /// As announce(), for a waiter that polls a Bell and listens to its member's Doorbell.
  void announce(Role role, const Bell& bell) const noexcept;
  /// Wakes the pollers of a side, and enough of its sleepers for `count` messages or free cells.
  [[gnu::always_inline]] void wake(Role role, unsigned count = 1) const noexcept {
    if ((side(role).sleepers.load() & any_sleeper) != 0) [[unlikely]] {
      wake_sleepers(role, count);
    }
  }
  void wake_all(Role role) const noexcept { wake(role, everyone); }
  /// As wake_all(), but trusts no announcement, since a dead member may have withdrawn them.
  void wake_after_death(Role role) const noexcept;

  /// Finishes or undoes what dead members left half done. Never waits.
  void repair_if_abandoned() const noexcept;
  [[nodiscard]] bool may_be_moving(Role role, heap::MemberIndex member_index) const noexcept {
    return side(role).moving.load() != 0 &&
           heap::index_of(side(role).moving_owner.load()) == member_index;
  }
  /// Waits until no send or receive that `gone` began can still change a block's state.
  [[nodiscard]] Result<> settle_moves_of(heap::MemberIndex gone, Timeout wait_limit) const;

 private:
  static constexpr std::uint32_t any_sleeper = on_futex | on_bell | on_doorbell;
  static constexpr unsigned everyone = INT_MAX;

  [[nodiscard]] std::uint32_t announce(Role role, Sleeper sleeper) const noexcept;
  [[nodiscard]] ChannelAddress& reply_address_at(std::uint64_t position) const noexcept {
    return reinterpret_cast<ChannelAddress*>(cells_ + mask_ + 1)[position & mask_];
  }
  static std::uint32_t stamp_for(std::uint64_t position) noexcept {
    return static_cast<std::uint32_t>(position + 1);
  }
  [[gnu::always_inline]] static void fill(Cell& cell, const Outgoing& message) noexcept {
    cell.inline_size = static_cast<std::uint32_t>(message.bytes.size());
    cell.block_size = message.block_size;
    heap::write(cell.block, message.block);
    if (!message.bytes.empty())
      std::memcpy(cell.bytes.data(), message.bytes.data(), message.bytes.size());
  }
  [[gnu::always_inline]] static void publish(Cell& cell, std::uint64_t tail,
                                             ChannelSide& senders) noexcept {
    // No compare-and-swap here: the receiver would pull the cache line away between fill()'s stores
    // and it. The release pairs with the load in is_published().
    cell.stamp.store(stamp_for(tail), std::memory_order_release);
    core::crash_point(core::CrashPoint::send_published);
    senders.moving.store(0, std::memory_order_release);
    senders.position.store(tail + 1, std::memory_order_release);
  }
  static heap::BlockState moving_by(heap::BlockState owner) noexcept {
    return heap::make_state(heap::StateKind::moving, heap::index_of(owner));
  }
  [[nodiscard]] heap::MemberLock::Guard lock(Role role, Timeout wait_limit) const noexcept;
  /// The state word of the block in a side's intent log, or null.
  [[nodiscard]] heap::StateWord* logged_state(Role role) const noexcept;
  [[nodiscard, gnu::always_inline]] bool enqueue_block(const Outgoing& message,
                                                       std::uint64_t position) const noexcept;
  [[nodiscard]] bool enqueue_hold(const Outgoing& message, std::uint64_t position) const noexcept;
  /// Receives the published message at `head`. The caller holds the receivers' lock. False if the
  /// message's block or hold is not marked as queued here.
  [[nodiscard, gnu::always_inline]] bool take(Incoming& message, std::uint64_t head) const noexcept;
  [[nodiscard]] bool take_hold(Incoming& message, std::uint64_t head) const noexcept;
  void repair_send() const noexcept;
  void repair_receive() const noexcept;
  void repair(Role role) const noexcept;
  void wake_sleepers(Role role, unsigned count) const noexcept;

  ChannelRecord* record_ = nullptr;
  Cell* cells_ = nullptr;
  std::uint64_t incarnation_ = 0;
  std::uint32_t mask_ = 0;
  std::uint32_t capacity_ = 0;
  unsigned index_ = 0;
  heap::Heap* heap_ = nullptr;
  Shares* shares_ = nullptr;
  Doorbell* doorbell_ = nullptr;
};

}  // namespace pinpool::pool
