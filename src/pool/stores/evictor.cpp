#include "pool/stores/evictor.hpp"

#include <algorithm>
#include <random>

#include "core/error.hpp"
#include "pool/stores/stretch.hpp"

namespace pinpool::pool {
namespace {

constexpr std::size_t sample_size = 4096;
constexpr std::size_t samples_per_victim = 16;
/// Ends a search in which every victim has been used again by the time that it is to go.
constexpr std::size_t most_vain_victims = 4 * sample_size;
/// How long to wait for a shard's lock while other shards may have victims.
constexpr Timeout first_wait_for_shard = std::chrono::milliseconds(1);
/// A failed allocation is slow, so each makes room for several small ones.
constexpr std::size_t most_room_ahead = 64_KiB;
constexpr std::size_t entries_for_records = 16;
/// Finding a stretch takes time in proportion to the pool, so one covers at least this part of it.
constexpr std::size_t stretches_per_pool = 128;
/// How many stretches may go in vain, before the cause must be something that eviction cannot mend.
constexpr unsigned most_vain_stretches = 8;

}  // namespace

bool is_evictable(const ShareRecords& records, ShareId block) noexcept {
  bool has_entry = false;
  bool has_other = false;
  records.for_each_holder(
      block, [&](Holder holder) { (holder.is_evictable_entry() ? has_entry : has_other) = true; });
  return has_entry && !has_other;
}

std::vector<Evictor::Victim> Evictor::sample(const Search& search) const {
  const ShareRecords& records = stores_.context().shares.records();
  std::vector<Shard> shards;
  std::size_t population = 0;
  stores_.for_each([&](StoreRecord& store) {
    if (!store.evicts || (search.store != nullptr && store.number != search.store->number)) return;
    stores_.for_each_shard_of(store, [&](const Shard& shard) {
      if (std::ranges::count(search.busy_shards, shard.holder_for(0).shard()) != 0) return;
      shards.push_back(shard);
      population += shard.record().count;
    });
  });
  const auto view = stores_.context().file.map_all();
  if (population == 0 || !view) return {};
  std::minstd_rand random(static_cast<std::uint32_t>(core::monotonic_time().count()));
  // A sample that has only held entries is followed by a larger one.
  for (std::size_t wanted = sample_size;; wanted *= 8) {
    std::vector<Victim> seen;
    for (const Shard& shard : shards) {
      const ShardIndex index(*view, shard.record().index);
      const std::size_t buckets = index.buckets().size();
      const std::size_t share = std::min(buckets, core::divide_up(buckets * wanted, population));
      index.for_each(random(), share, [&](ShardIndex::Slot /*slot*/, std::uint64_t word) {
        const Line cell = ShardIndex::cell_in(word);
        const EntryCells entry(*view, cell);
        if (cell != search.spared)
          seen.push_back({shard.holder_for(cell), entry.block(), entry.used_at()});
      });
    }
    std::vector<Victim> oldest;
    const std::size_t quota = std::max<std::size_t>(seen.size() / samples_per_victim, 1);
    std::ranges::make_heap(seen, std::greater(), &Victim::used_at);
    for (; !seen.empty() && oldest.size() < quota; seen.pop_back()) {
      std::ranges::pop_heap(seen, std::greater(), &Victim::used_at);
      if (is_evictable(records, seen.back().block)) oldest.push_back(seen.back());
    }
    std::ranges::reverse(oldest);
    if (!oldest.empty() || wanted >= population) return oldest;
  }
}

std::optional<Evictor::Victim> Evictor::next_victim(const Search& search) {
  const unsigned scope = search.store != nullptr ? search.store->number : max_stores;
  const auto take_last = [](std::vector<Victim>& victims) {
    const Victim victim = victims.back();
    victims.pop_back();
    return victim;
  };
  if (const std::lock_guard lock(victims_mutex_); !victims_[scope].empty())
    return take_last(victims_[scope]);
  std::vector<Victim> fresh = sample(search);
  if (fresh.empty()) return std::nullopt;
  const std::lock_guard lock(victims_mutex_);
  victims_[scope].swap(fresh);
  return take_last(victims_[scope]);
}

Result<bool> Evictor::evict(const Victim& victim, Timeout wait_limit) const {
  const StoreContext& context = stores_.context();
  const Shard shard = stores_.shard_of(victim.entry);
  const auto guard = shard.lock(wait_limit);
  PINPOOL_TRY(guard);
  // Under the lock, the hold proves that the cell still has that entry.
  if (!context.shares.has_non_member_hold(victim.block, victim.entry)) return false;
  const auto view = context.file.map_all();
  PINPOOL_TRY(view);
  const EntryCells entry(*view, victim.entry.cell());
  if (entry.used_at().load() != victim.used_at ||
      !is_evictable(context.shares.records(), victim.block)) {
    return false;
  }
  std::string key;
  entry.read_key(key);
  const auto found = shard.look_up({key, context.hash_seed}, nullptr);
  PINPOOL_TRY(found);
  if (!*found) return core::fail_literal(Status::corrupt, "a store's entry is not in its index");
  shard.erase(*found);
  ++shard.record().evictions;
  return true;
}

std::optional<std::size_t> Evictor::evict_oldest(Search& search, std::size_t bytes) {
  const Shares& shares = stores_.context().shares;
  Timeout wait_limit = search.may_wait ? first_wait_for_shard : Timeout::zero();
  std::optional<std::size_t> total;
  for (std::size_t vain = 0; (!total || *total < bytes) && vain < most_vain_victims; ++vain) {
    const auto victim = next_victim(search);
    if (!victim) {
      // The only victims may lie behind locks whose holders are merely slow.
      if (total || wait_limit != first_wait_for_shard || search.busy_shards.empty()) break;
      wait_limit = stores_.context().members.stall_timeout();
      search.busy_shards.clear();
      continue;
    }
    const unsigned shard = victim->entry.shard();
    if (victim->entry.cell() == search.spared ||
        std::ranges::count(search.busy_shards, shard) != 0 ||
        !shares.records().is_live(victim->block)) {
      continue;
    }
    const std::size_t size = search.store != nullptr ? shares.bytes_of(victim->block).size()
                                                     : shares.usable_range_of(victim->block).size();
    const auto has_gone = evict(*victim, wait_limit);
    if (!has_gone) search.busy_shards.push_back(shard);
    if (has_gone != true) continue;
    total = total.value_or(0) + size;
    vain = 0;
  }
  return total;
}

bool Evictor::can_give_up(StoreRecord& store, std::size_t bytes, Line spared) const {
  const StoreContext& context = stores_.context();
  const auto view = context.file.map_all();
  if (!view) return false;
  std::size_t found = 0;
  const auto count = [&](ShardIndex::Slot /*slot*/, std::uint64_t word) {
    const Line cell = ShardIndex::cell_in(word);
    const ShareId block = EntryCells(*view, cell).block();
    if (cell != spared && is_evictable(context.shares.records(), block))
      found += context.shares.bytes_of(block).size();
  };
  stores_.for_each_shard_of(store, [&](const Shard& shard) {
    const ShardIndex index(*view, shard.record().index);
    for (std::size_t bucket = 0; bucket < index.buckets().size() && found < bytes; ++bucket)
      index.for_each(bucket, 1, count);
  });
  return found >= bytes;
}

bool Evictor::evict_from(StoreRecord& store, std::size_t bytes, Line spared) {
  if (!can_give_up(store, bytes, spared)) return false;
  Search search{.store = &store, .spared = spared};
  return evict_oldest(search, bytes).has_value();
}

bool Evictor::free_share_records() {
  if (!stores_.directory().has_evicting) return false;
  const os::NoCancel no_cancel;
  Search search{.may_wait = false};
  std::size_t count = 0;
  while (count < entries_for_records && evict_oldest(search, 0)) ++count;
  return count != 0;
}

bool Evictor::clear_stretch(const heap::RoomRequest& request, std::vector<core::Range>& tried) {
  Stretches stretches(stores_, heap_, request);
  // A thread that is not running may keep a slab without live blocks, which no eviction frees.
  for (const core::Range earlier : tried) stretches.avoid(earlier);
  auto stretch = stretches.cheapest(std::max(request.size, request.limit / stretches_per_pool));
  if (!stretch) stretch = stretches.cheapest(request.size);
  if (!stretch) {
    size_without_stretch_ = request.size;
    return false;
  }
  tried.push_back(*stretch);
  std::vector<unsigned> busy_shards;
  stretches.for_each_entry_in(*stretch, [&](Holder entry, ShareId block, Timeout used_at) {
    if (std::ranges::count(busy_shards, entry.shard()) == 0 &&
        !evict({entry, block, used_at}, stores_.context().members.stall_timeout())) {
      busy_shards.push_back(entry.shard());
    }
  });
  return busy_shards.empty();
}

bool Evictor::cannot_fit(const heap::RoomRequest& request) {
  // A small block needs no stretch, since it can take an entry's place in a slab.
  if (request.size <= heap::max_slab_block ||
      request.size <
          std::min<std::size_t>(request.limit / stretches_per_pool, size_without_stretch_)) {
    return false;
  }
  if (!Stretches(stores_, heap_, request).cheapest(request.size)) return true;
  if (request.size >= size_without_stretch_) size_without_stretch_ = SIZE_MAX;
  return false;
}

void Evictor::make_room(const heap::RoomRequest& request, const std::function<bool()>& is_served) {
  const os::NoCancel no_cancel;
  Search search;
  // A block that cannot fit anyway must not empty the stores.
  if (cannot_fit(request)) return;
  const std::size_t step =
      std::max(request.size / 16, std::min(most_room_ahead, request.limit / 4096));
  const auto is_served_after_revoking = [&] { return revoke_thread_caches_() && is_served(); };
  std::vector<core::Range> tried;
  for (unsigned vain_stretches = 0; vain_stretches < most_vain_stretches;) {
    for (std::size_t total = 0; total < 2 * std::max(request.size, step);) {
      const auto bytes = evict_oldest(search, step);
      if (!bytes) return;
      if (is_served()) return;
      total += std::max(*bytes, step);
    }
    if (is_served_after_revoking() || !clear_stretch(request, tried) || is_served() ||
        is_served_after_revoking()) {
      return;
    }
    // If the room is not free now, other members have taken it, and another try is worthwhile.
    const std::size_t in_use = heap::bytes_of(heap_.tables().header->in_use_pages);
    if (in_use + request.size <= heap_.size()) ++vain_stretches;
  }
}

}  // namespace pinpool::pool
