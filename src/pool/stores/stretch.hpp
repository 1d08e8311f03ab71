#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "pool/stores/stores.hpp"

namespace pinpool::pool {

/// A survey of which stretches of a pool eviction can clear, and at what cost. It takes no lock, so
/// it may be out of date, and takes time in proportion to the pool.
class Stretches {
 public:
  using VisitEntry = std::function<void(Holder entry, ShareId block, Timeout used_at)>;

  Stretches(const Stores& stores, heap::Heap& heap, const heap::RoomRequest& request);

  /// Makes a range the last choice.
  void avoid(core::Range offsets) noexcept;
  /// The offsets of at least `length` bytes in which the request fits once their entries have gone,
  /// and whose entries are least likely to be used again.
  [[nodiscard]] std::optional<core::Range> cheapest(std::size_t length) const;
  /// Visits the entries that keep any page of a stretch in use.
  void for_each_entry_in(core::Range stretch, const VisitEntry& visit) const;

 private:
  /// A page or, in a large pool, several.
  struct Unit {
    std::int32_t obstacles = 0;  ///< the blocks that cannot be evicted, in runs that overlap it
    float cost = 0;
  };

  /// Calls `visit(block, offsets of its run)` for each block that can be evicted.
  template <class Visit>
  void for_each_evictable(const Visit& visit) const;
  void for_each_entry_of(ShareId block, const VisitEntry& visit) const;
  [[nodiscard]] std::span<Unit> units_of(core::Range offsets) noexcept;

  const Stores& stores_;
  heap::Heap& heap_;
  heap::RoomRequest request_;
  std::size_t unit_size_;
  std::vector<Unit> units_;
};

}  // namespace pinpool::pool
