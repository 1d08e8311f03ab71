// The stores of a pool. All but the StoreDirectory lies in the table file: a StoreList, and then
// records, indexes and chunks of cells in the order in which they were first needed. A part of the
// file never changes its purpose, so a reader that is out of date finds stale data of the right
// type. Any change here needs a new layout_version.
#pragma once

#include <pinpool/store.hpp>

#include <array>
#include <atomic>
#include <cstdint>

#include "core/fixed_text.hpp"
#include "heap/tables.hpp"
#include "pool/layout/share_layout.hpp"

namespace pinpool::pool {

inline constexpr unsigned shard_bits = 4;
inline constexpr unsigned shards_per_store = 1U << shard_bits;
static_assert(max_stores * shards_per_store <= Holder::max_shards);

/// A place in the table file, in cache lines. Line 0 belongs to the channels, so 0 means none.
using Line = std::uint32_t;

inline constexpr unsigned words_per_cell = 6;

/// An entry is a chain of cells, whose words are the block's ShareId, the key and the label. Key
/// and label are each padded with zeros to whole words. Only `used_at` changes while the entry is
/// in the index.
struct alignas(core::cache_line) EntryCell {
  std::atomic<Timeout> used_at;  ///< by the monotonic clock, in the first cell of an evicting store
  std::atomic<Line> next;        ///< the entry's next cell, or the free list's
  std::atomic<std::uint32_t> shape;  ///< an EntryShape, in the first cell
  std::array<core::AtomicWord, words_per_cell> words;
};
static_assert(sizeof(EntryCell) == core::cache_line);

inline constexpr unsigned slots_per_bucket = 5;

struct alignas(core::cache_line) IndexBucket {
  /// The low 32 bits of a key's hash above its entry's first cell, or 0.
  std::array<core::AtomicWord, slots_per_bucket> slots;
  /// The index of each entry's share record, so that a lookup can fetch record and cell at once.
  std::array<std::atomic<std::uint32_t>, slots_per_bucket> record_hints;
  /// How many keys found this bucket full and went on. A death can leave it too high.
  std::atomic<std::uint32_t> overflow;
};
static_assert(sizeof(IndexBucket) == core::cache_line);

/// An index has a power of two of buckets, whose exponent is its size class.
inline constexpr unsigned index_class_count = 26;

/// The intent log of a put or a remove. Each field is absolute, so finishing twice does no harm.
struct EntryChange {
  std::atomic<std::uint64_t> slot;     ///< where the slot lies in the file
  std::atomic<Line> old_cell;          ///< 0 for a new key
  std::atomic<Line> new_cell;          ///< 0 for a remove
  std::atomic<Line> other_free_cells;  ///< the free list without the new entry's cells
  std::atomic<ShareId> old_block;
  std::atomic<ShareId> new_block;
  std::atomic<std::uint64_t> count;  ///< ShardRecord::count after the change
  std::atomic<std::uint64_t> bytes;
};

/// Cells that are being added to the free list.
struct NewChunk {
  std::atomic<Line> first;                ///< 0 if there are none
  std::atomic<std::uint32_t> cell_count;  ///< ShardRecord::cell_count with them
};

/// The keys of a store whose hashes begin with the same bits. Shard has the protocol.
struct ShardRecord {
  // What readers need.
  /// The index's first line above its size class, or 0 before the first put.
  alignas(core::cache_line) std::atomic<std::uint64_t> index;
  /// Rises after cells or an index have been unlinked, and before they are used again.
  std::atomic<std::uint64_t> unlinks;
  /// An event count (os/event_count.hpp), by which puts wake those that wait for a key.
  std::atomic<std::uint32_t> arrivals;

  /// Serializes the writers of all fields but `arrivals`.
  alignas(2 * core::cache_line) heap::MemberLock lock;
  std::atomic<std::uint64_t> version;  ///< odd while `change` is valid
  std::atomic<std::uint64_t> count;
  std::atomic<std::uint64_t> bytes;
  std::atomic<std::uint64_t> evictions;
  std::atomic<Line> free_cells;
  std::atomic<std::uint32_t> cell_count;
  std::atomic<bool> needs_repair;
  EntryChange change;
  NewChunk new_chunk;
  /// The place for an index of each size class, or 0. Only the current one has memory.
  std::array<std::atomic<Line>, index_class_count> index_places;
};

/// The counts of the lookups on some processors, so that readers do not share a cache line.
struct alignas(core::cache_line) LookupCounts {
  std::atomic<std::uint64_t> hits;
  std::atomic<std::uint64_t> misses;
};

struct StoreRecord {
  // These never change once the store is listed.
  std::uint32_t number;  ///< its place in the StoreList
  bool evicts;
  bool has_roots;
  std::uint64_t max_bytes;  ///< 0 for no limit
  core::FixedText<max_store_name> name;

  /// Held throughout a put if there is a limit, so that two puts cannot claim the same room.
  alignas(core::cache_line) heap::MemberLock limit_lock;
  std::atomic<bool> has_uncounted_put;  ///< a holder of limit_lock has died, perhaps in mid-put
  std::array<ShardRecord, shards_per_store> shards;
  std::array<LookupCounts, 64> lookups;
};

/// Where each StoreRecord lies.
using StoreList = std::array<std::atomic<Line>, max_stores>;

/// The stores' part of the bookkeeping.
struct StoreDirectory {
  heap::MemberLock lock;             ///< guards the creation of stores
  std::atomic<std::uint32_t> count;  ///< only grows
  std::atomic<bool> has_evicting;
  std::atomic<bool> has_users;  ///< some member has been a MemberRecord::store_user
};

}  // namespace pinpool::pool
