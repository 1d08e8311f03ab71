// The half of Shard that changes entries. shard_room.cpp gets the cells and the index for them.
#include "pool/stores/shard.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/assert.hpp"
#include "core/error.hpp"
#include "os/event_count.hpp"

namespace pinpool::pool {
namespace {

using core::crash_point;
using core::CrashPoint;

template <class T>
void store_in_order(std::atomic<T>& field, std::type_identity_t<T> value) noexcept {
  field.store(value, std::memory_order_release);
}

}  // namespace

HashedKey::HashedKey(std::string_view key, std::uint64_t seed) noexcept : bytes(key) {
  const std::uint64_t whole = XXH3_64bits_withSeed(key.data(), key.size(), seed);
  shard = static_cast<unsigned>(whole >> (core::word_bits - shard_bits));
  hash = static_cast<std::uint32_t>(whole);
}

void Shard::prefetch(const HashedKey& key) const {
  if (const auto view = context_.file.map_all())
    ShardIndex(*view, record_.index).prefetch(key.hash);
}

Result<heap::MemberLock::Guard> Shard::lock(Timeout wait_limit) const {
  auto guard = record_.lock.lock(context_.members, wait_limit);
  if (!guard) {
    const std::string subject = "a part of store " + core::quoted(store_.name.view());
    return record_.lock.stalled(store_.has_roots ? "the pool's roots" : subject.c_str(),
                                wait_limit);
  }
  record_.lock.show_progress();
  if (guard.from_dead()) record_.needs_repair = true;
  if (record_.needs_repair) [[unlikely]] {
    PINPOOL_TRY(repair());
  }
  return guard;
}

void Shard::repair_if_abandoned() const noexcept {
  if (const auto guard = record_.lock.take_from_dead(context_.members)) {
    record_.needs_repair = true;
    // After a failure, the lock's next holder tries again.
    (void)core::guarded([this] { return repair(); });
  }
}

Result<> Shard::repair() const {
  const auto view = context_.file.map_all();
  PINPOOL_TRY(view);
  if (record_.version % 2 != 0) settle(*view);
  finish_adding_cells();
  ++record_.unlinks;  // The dead holder may have replaced the index.
  decommit_unused_indexes();
  os::wake_all_announced(record_.arrivals);
  record_.needs_repair = false;
  return {};
}

void Shard::begin_change(const Found& old, Line new_cell, ShareId new_block,
                         Line other_free_cells) const noexcept {
  PINPOOL_ASSERT(record_.lock.is_held_by(context_.members) && record_.version % 2 == 0);
  const auto size_of = [this](ShareId block) {
    return block != ShareId::none ? context_.shares.bytes_of(block).size() : 0;
  };
  EntryChange& change = record_.change;
  store_in_order(change.slot, static_cast<std::uint64_t>(
                                  reinterpret_cast<std::byte*>(&old.slot.word()) - old.view.base));
  store_in_order(change.old_cell, old.cell);
  store_in_order(change.new_cell, new_cell);
  store_in_order(change.other_free_cells, other_free_cells);
  store_in_order(change.old_block, old.block);
  store_in_order(change.new_block, new_block);
  store_in_order(change.count, record_.count + (new_cell != 0 ? 1 : 0) - (old ? 1 : 0));
  store_in_order(change.bytes, record_.bytes + size_of(new_block) - size_of(old.block));
  store_in_order(record_.version, record_.version + 1);
  crash_point(CrashPoint::entry_logged);
}

void Shard::settle(TableView view) const noexcept {
  const EntryChange& change = record_.change;
  const auto& slot = *reinterpret_cast<core::AtomicWord*>(view.base + change.slot);
  if (ShardIndex::cell_in(slot) != change.new_cell) {
    context_.shares.discard(change.new_block, holder_for(change.new_cell));
  } else {
    store_in_order(record_.count, change.count);
    store_in_order(record_.bytes, change.bytes);
    store_in_order(record_.free_cells, change.other_free_cells);
    if (const Line old_cell = change.old_cell; old_cell != 0) {
      store_in_order(record_.unlinks, record_.unlinks + 1);
      const EntryCells old(view, old_cell);
      store_in_order(old.last_of(old.shape().cell_count()).next, change.other_free_cells);
      store_in_order(record_.free_cells, old_cell);
      context_.shares.discard(change.old_block, holder_for(old_cell));
    }
  }
  crash_point(CrashPoint::entry_settled);
  store_in_order(record_.version, record_.version + 1);
}

Result<> Shard::assign(const HashedKey& key, Found old, ShareId block, const Label& label,
                       Timeout used_at) const {
  const std::size_t cells = EntryShape::of(key.bytes, label).cell_count();
  const auto view = reserve(cells, !old);
  PINPOOL_TRY(view);
  // The cells stay in the free list until the change is settled.
  const Line cell = record_.free_cells;
  const EntryCells entry(*view, cell);
  entry.write(block, key.bytes, label);
  store_in_order(entry.used_at(), used_at);
  const ShardIndex index(*view, record_.index);
  if (!old) old = {.view = *view, .slot = index.claim(key.hash)};
  begin_change(old, cell, block, entry.last_of(cells).next);
  auto held =
      core::catching([&] { return context_.shares.add_non_member_hold(block, holder_for(cell)); });
  if (held) {
    store_in_order(old.slot.record_hint(), record_index_of(block));
    crash_point(CrashPoint::entry_prepared);
    old.slot.word() = ShardIndex::slot_word(key.hash, cell);
    crash_point(CrashPoint::entry_committed);
    os::wake_all_announced(record_.arrivals);
  } else if (!old) {
    index.unclaim(key.hash, old.slot);
  }
  settle(*view);
  return held;
}

void Shard::unlink(const Found& old) const noexcept {
  const std::uint32_t hash = ShardIndex::hash_in(old.slot.word());
  begin_change(old, 0, ShareId::none, record_.free_cells);
  store_in_order(old.slot.word(), 0);
  crash_point(CrashPoint::entry_committed);
  ShardIndex(old.view, record_.index).unclaim(hash, old.slot);
  settle(old.view);
}

void Shard::erase(const Found& old) const noexcept {
  unlink(old);
  shrink_index_if_sparse(old.view);
}

Result<std::size_t> Shard::clear() const {
  const auto view = context_.file.map_all();
  PINPOOL_TRY(view);
  const std::size_t count = record_.count;
  ShardIndex(*view, record_.index).for_each([&](ShardIndex::Slot slot, std::uint64_t word) {
    const Line cell = ShardIndex::cell_in(word);
    unlink({*view, slot, cell, EntryCells(*view, cell).block()});
    record_.lock.show_progress();
  });
  shrink_index_if_sparse(*view);
  return count;
}

}  // namespace pinpool::pool
