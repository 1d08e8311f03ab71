// A shard is a hash table with lock-free readers and one writer at a time. Entries are immutable,
// and one store to an index slot commits a put or a remove, so an entry is whole or absent whenever
// a writer stops or dies. Unlinked cells and indexes are reused at once: a reader checks afterwards
// that ShardRecord::unlinks has not changed, and otherwise looks again. Unlike a seqlock's, that
// counter has no state in which readers wait.
//
// Every store to a shard is at least a release and every load an acquire. That is what makes the
// reader's check valid, and lets a repair rely on the order of a dead writer's stores.
#pragma once

#include <pinpool/result.hpp>

#include "pool/sharing/shares.hpp"
#include "pool/stores/entry_cells.hpp"
#include "pool/stores/shard_index.hpp"

namespace pinpool::pool {

/// The parts of a membership with which stores work.
struct StoreContext {
  TableFile& file;
  Shares& shares;
  const heap::Members& members;
  std::uint64_t hash_seed;
};

struct HashedKey {
  HashedKey(std::string_view key, std::uint64_t seed) noexcept;

  std::string_view bytes;
  unsigned shard;
  std::uint32_t hash;
};

class Shard {
 public:
  struct Found {
    explicit operator bool() const noexcept { return block != ShareId::none; }

    TableView view{};  ///< the mapping in which `slot` lies
    ShardIndex::Slot slot{};
    Line cell = 0;
    ShareId block = ShareId::none;
  };

  Shard(const StoreContext& context, StoreRecord& store, unsigned number) noexcept
      : context_(context), store_(store), record_(store.shards[number]), number_(number) {}

  [[nodiscard]] ShardRecord& record() const noexcept { return record_; }
  /// The holder by which the entry at `cell` holds its block.
  [[nodiscard]] Holder holder_for(Line cell) const noexcept {
    return Holder::entry(store_.number * shards_per_store + number_, cell, store_.evicts);
  }
  /// Two equal results mean that no entry came or went between them, except in a change that was
  /// under way at both.
  [[nodiscard]] std::uint64_t changes() const noexcept { return record_.version + record_.unlinks; }

  /// Finds what the key had at some moment during the call, and fills `label` unless that is null.
  /// Takes no lock.
  [[gnu::always_inline]] Result<Found> look_up(const HashedKey& key, Label* label) const {
    for (;;) {
      const std::uint64_t unlinks = record_.unlinks;
      const auto view = context_.file.map_all();
      PINPOOL_TRY(view);
      const Found found = search(*view, key);
      if (found && label != nullptr) *label = EntryCells(*view, found.cell).label();
      if (record_.unlinks == unlinks && !context_.file.has_grown_since(*view)) [[likely]] {
        return found;
      }
    }
  }
  void prefetch(const HashedKey& key) const;
  /// Calls `visit(cell, EntryCells)` for each entry. Without the lock, the result is right only if
  /// changes() stays the same.
  template <class Visit>
  Result<> for_each(const Visit& visit) const {
    const auto view = context_.file.map_all();
    PINPOOL_TRY(view);
    ShardIndex(*view, record_.index).for_each([&](ShardIndex::Slot /*slot*/, std::uint64_t word) {
      visit(ShardIndex::cell_in(word), EntryCells(*view, ShardIndex::cell_in(word)));
    });
    return {};
  }

  /// Takes the lock, and repairs what a dead holder has left.
  [[nodiscard]] Result<heap::MemberLock::Guard> lock(Timeout wait_limit) const;
  /// Repairs the shard if its lock's holder has died. Never waits.
  void repair_if_abandoned() const noexcept;

  // The rest need the lock, and `old` must come from a look_up() under it.

  /// Adds or replaces an entry. A failure changes nothing.
  [[nodiscard]] Result<> assign(const HashedKey& key, Found old, ShareId block, const Label& label,
                                Timeout used_at) const;
  void erase(const Found& old) const noexcept;
  /// Gives the number of entries removed.
  [[nodiscard]] Result<std::size_t> clear() const;

 private:
  [[nodiscard, gnu::always_inline]] Found search(TableView view,
                                                 const HashedKey& key) const noexcept {
    Found found;
    const auto matches = [&](ShardIndex::Slot slot, Line cell) {
      context_.shares.records().prefetch(slot.record_hint());
      const EntryCells entry(view, cell);
      if (!entry.has_key(key.bytes)) return false;
      found = {view, slot, cell, entry.block()};
      return true;
    };
    (void)ShardIndex(view, record_.index).find(key.hash, matches);
    return found;
  }

  /// Logs a change of `old.slot`, which settle() then finishes or undoes.
  void begin_change(const Found& old, Line new_cell, ShareId new_block,
                    Line other_free_cells) const noexcept;
  void settle(TableView view) const noexcept;
  void unlink(const Found& old) const noexcept;
  [[nodiscard]] Result<> repair() const;

  // In shard_room.cpp.
  /// Makes sure that the free list has so many cells, and the index a slot if the key `is_new`.
  [[nodiscard]] Result<TableView> reserve(std::size_t cells, bool is_new) const;
  [[nodiscard]] Result<> add_cells() const;
  void finish_adding_cells() const noexcept;
  [[nodiscard]] Result<> resize_index() const;
  void shrink_index_if_sparse(TableView view) const noexcept;
  void decommit_unused_indexes() const noexcept;

  const StoreContext& context_;
  StoreRecord& store_;
  ShardRecord& record_;
  unsigned number_;
};

}  // namespace pinpool::pool
