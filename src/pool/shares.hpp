#pragma once

#include <pinpool/hold.hpp>
#include <pinpool/result.hpp>

#include "heap/heap.hpp"
#include "pool/share_lines.hpp"

namespace pinpool::pool {

/// Shared blocks and their holds. Nothing here waits, and each hold comes or goes by one exchange.
///
/// A holder fills a slot and then reads the stamp. One who finds no holder marks the stamp
/// `closing` and then reads the slots again. All of it is sequentially consistent, so either the
/// closer sees the holder, or the holder sees the mark and takes it back, or it is too late and
/// sees that.
class Shares {
 public:
  Shares(ShareTable& table, std::span<ShareZone> zones, heap::Heap& heap,
         std::uint64_t salt) noexcept
      : lines_(table, zones, heap.central().members(), heap.central().backing()),
        table_(table),
        members_(heap.central().members()),
        heap_(heap),
        salt_(salt | std::uint64_t{1} << 63U) {}

  [[nodiscard]] const ShareLines& lines() const noexcept { return lines_; }

  /// The block that a reference names, or `none` if it has gone or never was.
  [[nodiscard, gnu::always_inline]] ShareId find(Reference reference) const noexcept {
    const ShareId id{reference.generation ^ salt_};
    const bool is_there = lines_.is_live(id) && heap::read(lines_.at(id).subject) ==
                                                    static_cast<std::uint64_t>(reference.offset);
    return is_there ? id : ShareId::none;
  }
  // These two hold for as long as the block does.
  [[nodiscard]] Reference reference_to(ShareId id) const noexcept {
    return {Offset{heap::read(lines_.at(id).subject)}, static_cast<std::uint64_t>(id) ^ salt_};
  }
  [[nodiscard]] std::span<std::byte> bytes_of(ShareId id) const noexcept {
    const Line& line = lines_.at(id);
    return {heap_.base() + heap::read(line.subject), heap::read(line.size)};
  }

  /// The same, for a block that has just arrived in this process.
  [[nodiscard, gnu::always_inline]] std::span<std::byte> show(ShareId id) const noexcept {
    const auto bytes = bytes_of(id);
    heap_.shadow().show(heap_.offset_of(bytes.data()), bytes.size());
    return bytes;
  }

  /// Gives this member the first hold.
  Result<ShareId> share(const void* block, std::size_t size);

  /// The whole of a hold's fast path, for what find() gave. False means: call hold().
  [[nodiscard, gnu::always_inline]] bool try_hold(ShareId id) const noexcept {
    return hold_in(id) && confirm(id);
  }
  Result<> hold(ShareId id);
  /// False if this member has no hold. `id` is what find() gave.
  [[nodiscard, gnu::always_inline]] bool drop(ShareId id) const noexcept {
    // However this member's threads add and take, those that have passed a slot leave enough
    // behind it for each other. So one pass suffices.
    for (ShareId each = id; each != ShareId::none; each = lines_.after(each)) {
      if (!drop_in(each)) continue;
      core::crash_point(core::CrashPoint::hold_dropped);
      if (!is_occupied(lines_.at(id))) (void)close_if_unheld(id);
      return true;
    }
    return false;
  }

  // Holds that belong to no member. Any id is safe.

  Result<> park(ShareId id, Holder parked);
  [[nodiscard]] bool is_parked(ShareId id, Holder parked) const noexcept;
  /// Makes it one of this member's. False if it is not there.
  [[nodiscard]] bool unpark(ShareId id, Holder parked) const noexcept;
  /// Drops it, if it is there.
  void discard(ShareId id, Holder parked) const noexcept;
  Result<Ticket> issue_ticket(Reference block);
  [[nodiscard]] Result<ShareId> redeem(const Ticket& ticket) const;

  /// Frees the block if it is live and nobody holds it. Gives the bytes freed, or 0.
  [[nodiscard]] std::size_t close_if_unheld(ShareId id) const noexcept;
  /// Takes a `bound` line away from its block, which is left in transit with `owner`.
  [[nodiscard]] heap::Place unbind(ShareId id, heap::Owner owner) const noexcept;

  [[gnu::cold]] static tl::unexpected<Error> gone() noexcept;

 private:
  static bool is_occupied(const Line& line) noexcept {
    for (const HolderSlot& slot : line.slots) {  // NOLINT(readability-use-anyofallof): it inlines
      if (!slot.load().is_empty()) return true;
    }
    return false;
  }

  /// Counts a hold in one line of a chain, if there is room.
  [[nodiscard, gnu::always_inline]] bool hold_in(ShareId line) const noexcept {
    const heap::Owner self = members_.own_record();
    const std::uint64_t serial = serial_of(line);
    lines_.visit(line_of(line));
    for (HolderSlot& slot : lines_.at(line).slots) {
      for (Holder seen = slot.load();;) {
        Holder wanted = seen.one_more();
        if (!seen.is_member(serial, self) || seen.count() == Holder::max_count) {
          if (!seen.is_empty_in(serial)) break;
          wanted = Holder::member(serial, self, 1);
        }
        if (slot.compare_exchange_strong(seen, wanted)) return true;
      }
    }
    return false;
  }

  [[nodiscard, gnu::always_inline]] bool drop_in(ShareId line) const noexcept {
    const heap::Owner self = members_.own_record();
    for (HolderSlot& slot : lines_.at(line).slots) {
      for (Holder seen = slot.load(); seen.is_member(serial_of(line), self) && seen.count() != 0;) {
        if (slot.compare_exchange_strong(seen, seen.one_less())) return true;
      }
    }
    return false;
  }

  /// After filling a slot. If the block has gone, the slot goes with its line.
  [[nodiscard, gnu::always_inline]] bool confirm(ShareId id) const noexcept {
    core::crash_point(core::CrashPoint::hold_taken);
    const LineStamp stamp = lines_.at(id).stamp.load();
    return (stamp.phase() == LinePhase::open && stamp.serial() == serial_of(id)) || reopen(id);
  }
  [[nodiscard]] bool reopen(ShareId id) const noexcept;

  [[nodiscard]] bool park_in(ShareId line, Holder parked) const noexcept;
  template <class Fill>
  Result<> add_holder(ShareId id, const Fill& fill);
  [[nodiscard]] bool is_held(ShareId id) const noexcept;
  /// Gives a parked hold's slot to this member, with that count.
  [[nodiscard]] bool take_over(ShareId id, Holder parked, std::uint64_t count) const noexcept;

  ShareLines lines_;
  ShareTable& table_;
  const heap::Members& members_;
  heap::Heap& heap_;
  std::uint64_t salt_;
};

}  // namespace pinpool::pool
