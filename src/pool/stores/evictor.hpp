// Eviction by sampled LRU: a get only notes the time in its entry, and whoever needs room samples
// the indexes and takes the oldest sixteenth that nobody holds. A small store is sampled whole, so
// its order is exact.
//
// The oldest entries lie anywhere, and may leave no gap of the size that an allocation needs. So
// once they have given up twice that size in vain, a stretch of adjacent blocks goes instead.
#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "core/mutex.hpp"
#include "pool/stores/stores.hpp"
#include "process/fork.hpp"

namespace pinpool::pool {

/// Whether entries of evicting stores hold the block, and nothing else does.
bool is_evictable(const ShareRecords& records, ShareId block) noexcept;

class Evictor {
 public:
  /// `revoke_thread_caches` is heap::Upkeep::make_room.
  Evictor(Stores& stores, heap::Heap& heap, std::function<bool()> revoke_thread_caches)
      : stores_(stores), heap_(heap), revoke_thread_caches_(std::move(revoke_thread_caches)) {}

  /// Implements heap::Upkeep::evict.
  void make_room(const heap::RoomRequest& request, const std::function<bool()>& is_served);
  /// Evicts a few entries, since share records have run out. Never waits for a lock. Gives false if
  /// it found none.
  bool free_share_records();
  /// Evicts entries of one store whose sizes add up to `bytes`, or fewer, but not the one at cell
  /// `spared`. Gives false, and evicts none, if too many are held.
  bool evict_from(StoreRecord& store, std::size_t bytes, Line spared);
  /// Drops the holds of members that have gone.
  void release_departed() { (void)heap_.flush_caches(); }

 private:
  struct Victim {
    Holder entry;
    ShareId block;
    Timeout used_at;
  };
  /// What one call may evict, and how long it waits for a shard's lock.
  struct Search {
    const StoreRecord* store = nullptr;  ///< null for all evicting stores
    Line spared = 0;
    bool may_wait = true;
    /// Those that this call has given up on.
    std::vector<unsigned> busy_shards{};  // NOLINT(readability-redundant-member-init)
  };

  /// Evicts the oldest entries until `bytes` have gone, and gives the bytes, or nothing if no entry
  /// went. For one store they are the entries' sizes, and otherwise the blocks' usable sizes.
  std::optional<std::size_t> evict_oldest(Search& search, std::size_t bytes);
  /// Whether the store has that many bytes in entries that nobody holds, apart from `spared`.
  [[nodiscard]] bool can_give_up(StoreRecord& store, std::size_t bytes, Line spared) const;
  std::optional<Victim> next_victim(const Search& search);
  /// The oldest evictable entries of a sample, the youngest of them first.
  [[nodiscard]] std::vector<Victim> sample(const Search& search) const;
  /// Gives false if the entry has gone, has been used since or is held.
  Result<bool> evict(const Victim& victim, Timeout wait_limit) const;
  /// Gives false if no stretch can be cleared. It prefers one apart from those `tried`, and adds
  /// it to them.
  bool clear_stretch(const heap::RoomRequest& request, std::vector<core::Range>& tried);
  /// Whether no eviction can serve the request. That is slow to find out, so it is asked only for
  /// the largest blocks, and for sizes that have found no stretch before.
  bool cannot_fit(const heap::RoomRequest& request);

  Stores& stores_;
  heap::Heap& heap_;
  std::function<bool()> revoke_thread_caches_;
  std::atomic<std::size_t> size_without_stretch_ = SIZE_MAX;
  core::Mutex<core::LockRank::leaf> victims_mutex_;
  /// What is left of the last sample, for each Search::store's number. Guarded by the mutex.
  std::unordered_map<unsigned, std::vector<Victim>> victims_;
  process::ForkHook fork_hook_{[this] {
    process::reset_after_fork(victims_mutex_);
    process::reset_after_fork(victims_);
  }};
};

}  // namespace pinpool::pool
