#include "pool/stores/open_store.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "os/event_count.hpp"

namespace pinpool::pool {
namespace {

using core::fail;

/// Enough of a key to recognize it in a message.
std::string key_text(std::string_view key) {
  constexpr std::size_t shown = 100;
  return key.size() <= shown ? core::quoted(key) : core::quoted(key.substr(0, shown)) + "...";
}

}  // namespace

Result<> OpenStore::check_root_name(std::string_view name) {
  if (!name.empty() && name.size() <= max_root_name && name.find('\0') == std::string_view::npos)
    return {};
  return fail(Status::invalid_argument,
              "a root's name has 1 to {} bytes, none of them NUL, and {} has {}", max_root_name,
              key_text(name), name.size());
}

core::Failure OpenStore::no_root(std::string_view name) {
  return fail(Status::not_found, "the pool has no root named {}", core::quoted(name));
}

core::Failure OpenStore::no_key(std::string_view key) const {
  if (record_.has_roots) return no_root(key);
  // Misses are a cache's daily work, so this error allocates nothing.
  return core::fail_literal(Status::not_found, "the store has no such key");
}

inline Result<HashedKey> OpenStore::hashed(std::string_view key) const {
  if (record_.has_roots) PINPOOL_TRY(check_root_name(key));
  if (key.size() > max_key_size) [[unlikely]] {
    return fail(Status::invalid_argument,
                "a key has at most {} bytes, and {} has {}; use a digest of it", max_key_size,
                key_text(key), key.size());
  }
  return HashedKey(key, context_.hash_seed);
}

Result<HashedKey> OpenStore::prepare_put(std::string_view key) const {
  auto hashed_key = hashed(key);
  if (hashed_key) shard_of(*hashed_key).prefetch(*hashed_key);
  return hashed_key;
}

void OpenStore::prefetch(std::string_view key) const {
  const HashedKey hashed_key(key, context_.hash_seed);
  shard_of(hashed_key).prefetch(hashed_key);
}

inline Result<Shard::Found> OpenStore::hold(const HashedKey& key, Label* label) const {
  const Shard shard = shard_of(key);
  for (;;) {
    const std::uint64_t unlinks = shard.record().unlinks;
    auto found = shard.look_up(key, label);
    if (!found || !*found) return found;
    auto held = context_.shares.hold(found->block);
    if (held) [[likely]] {
      return found;
    }
    // The block has gone if the entry was removed or replaced just now.
    if (held.status() != Status::not_found || shard.record().unlinks == unlinks) PINPOOL_TRY(held);
  }
}

void OpenStore::count_lookup(const Shard::Found& found, Timeout used_at) const noexcept {
  // If the entry has just been removed, another one may count as used.
  if (found && record_.evicts)
    EntryCells(found.view, found.cell).used_at().store(used_at, std::memory_order_relaxed);
  LookupCounts& counts = record_.lookups[os::current_cpu() % record_.lookups.size()];
  (found ? counts.hits : counts.misses).fetch_add(1, std::memory_order_relaxed);
}

Result<ShareId> OpenStore::peek(std::string_view key, Label* label) const {
  const auto hashed_key = hashed(key);
  PINPOOL_TRY(hashed_key);
  const auto found = hold(*hashed_key, label);
  PINPOOL_TRY(found);
  return found->block;
}

Result<ShareId> OpenStore::get(std::string_view key, Label* label, Timeout used_at) const {
  const auto hashed_key = hashed(key);
  PINPOOL_TRY(hashed_key);
  const auto found = hold(*hashed_key, label);
  PINPOOL_TRY(found);
  count_lookup(*found, used_at);
  return found->block;
}

Result<ShareId> OpenStore::require(std::string_view key, Label* label) const {
  auto block = get(key, label, now());
  if (block == ShareId::none) return no_key(key);
  return block;
}

Result<ShareId> OpenStore::wait(std::string_view key, Timeout timeout, Label* label) const {
  const auto hashed_key = hashed(key);
  PINPOOL_TRY(hashed_key);
  const Shard shard = shard_of(*hashed_key);
  const core::Countdown deadline(timeout);
  for (std::optional<std::uint32_t> arrivals;;
       arrivals = os::announce_sleep(shard.record().arrivals)) {
    const auto found = hold(*hashed_key, label);
    PINPOOL_TRY(found);
    if (*found) {
      count_lookup(*found, now());
      return found->block;
    }
    if (deadline.passed()) {
      return fail(Status::timed_out, "no member put key {} into store {} within {}", key_text(key),
                  core::quoted(record_.name.view()), core::duration_text(timeout));
    }
    if (!arrivals) continue;
    os::cancellation_point();
    // The sleep is short, since a writer may stop or die before its wake-up.
    (void)os::futex_wait(shard.record().arrivals, *arrivals,
                         deadline.next_sleep(context_.members.longest_sleep()));
  }
}

Result<bool> OpenStore::contains(std::string_view key) const {
  const auto hashed_key = hashed(key);
  PINPOOL_TRY(hashed_key);
  const auto found = shard_of(*hashed_key).look_up(*hashed_key, nullptr);
  PINPOOL_TRY(found);
  return static_cast<bool>(*found);
}

Result<> OpenStore::check(std::string_view key, const Shard::Found& found,
                          const Expectation& expected) const {
  if (!found) return expected.entry ? no_key(key) : Result<>();
  if (expected.is_absent && record_.has_roots)
    return fail(Status::already_exists, "the pool has a root named {} already", key_text(key));
  if (expected.is_absent) {
    return fail(Status::already_exists, "store {} has key {} already",
                core::quoted(record_.name.view()), key_text(key));
  }
  if (!expected.entry) return {};
  if (context_.shares.find(expected.entry->block) != found.block) {
    return fail(Status::busy, "{} {} has another block than the one expected",
                record_.has_roots ? "root" : "key", key_text(key));
  }
  const std::optional<Label>& label = expected.entry->label;
  if (label &&
      !std::ranges::equal(label->bytes(), EntryCells(found.view, found.cell).label().bytes()))
    return fail(Status::busy, "key {} has another label than the one expected", key_text(key));
  return {};
}

Result<> OpenStore::make_room_within_limit(const HashedKey& key, std::size_t size,
                                           const Expectation& expected) const {
  for (bool has_swept = false;;) {
    // Under the shard's lock the old entry cannot go, so its size and the sum agree.
    std::size_t others = 0;
    Line own_cell = 0;
    {
      const Shard shard = shard_of(key);
      const auto guard = shard.lock(context_.members.stall_timeout());
      PINPOOL_TRY(guard);
      const auto old = shard.look_up(key, nullptr);
      PINPOOL_TRY(old);
      PINPOOL_TRY(check(key.bytes, *old, expected));
      for (const ShardRecord& each : record_.shards) others += each.bytes;
      if (*old) others -= context_.shares.bytes_of(old->block).size();
      own_cell = old->cell;
    }
    if (others + size <= record_.max_bytes) return {};
    const bool may_evict = record_.evicts && size <= record_.max_bytes;
    if (may_evict && evictor_.evict_from(record_, others + size - record_.max_bytes, own_cell))
      continue;
    // A dead member may have left holds, or a remove that is not yet counted.
    if (!std::exchange(has_swept, true)) {
      evictor_.release_departed();
      continue;
    }
    std::string cause = core::format("it has {}; remove entries", core::size_text(others));
    if (may_evict)
      cause =
          core::format("too much of its {} is in entries that are held", core::size_text(others));
    if (size > record_.max_bytes) cause = "no entry can be larger";
    return fail(Status::limit_reached, "cannot put {} into store {}: its max_bytes is {}, and {}",
                core::size_text(size), core::quoted(record_.name.view()),
                core::size_text(record_.max_bytes), cause);
  }
}

Result<> OpenStore::put(const HashedKey& key, Reference block, const Label& label,
                        const Expectation& expected, Timeout used_at) const {
  if (!label.is_whole()) [[unlikely]] {
    return fail(Status::invalid_argument, "a label has at most {} bytes; put more into the block",
                max_label_size);
  }
  if (record_.max_bytes == 0) return put_beyond_limit(key, block, label, expected, used_at);
  const ShareId id = context_.shares.find(block);
  if (id == ShareId::none) return Shares::gone();
  const os::NoCancel no_cancel;
  const Timeout wait_limit = context_.members.stall_timeout();
  const auto guard = record_.limit_lock.lock(context_.members, wait_limit);
  if (!guard) {
    const std::string subject = "the byte limit of store " + core::quoted(record_.name.view());
    return record_.limit_lock.stalled(subject.c_str(), wait_limit);
  }
  record_.limit_lock.show_progress();
  // The dead holder's entry must be counted first.
  if (guard.from_dead()) record_.has_uncounted_put = true;
  if (record_.has_uncounted_put) {
    for (unsigned shard = 0; shard < shards_per_store; ++shard)
      PINPOOL_TRY(Shard(context_, record_, shard).lock(wait_limit));
    record_.has_uncounted_put = false;
  }
  PINPOOL_TRY(make_room_within_limit(key, context_.shares.bytes_of(id).size(), expected));
  return put_beyond_limit(key, block, label, expected, used_at);
}

Result<> OpenStore::put_beyond_limit(const HashedKey& key, Reference block, const Label& label,
                                     const Expectation& expected, Timeout used_at) const {
  const ShareId id = context_.shares.find(block);
  if (id == ShareId::none) return Shares::gone();
  const Shard shard = shard_of(key);
  const auto guard = shard.lock(context_.members.stall_timeout());
  PINPOOL_TRY(guard);
  const auto old = shard.look_up(key, nullptr);
  PINPOOL_TRY(old);
  PINPOOL_TRY(check(key.bytes, *old, expected));
  return shard.assign(key, *old, id, label, used_at);
}

Result<> OpenStore::remove(std::string_view key, const Expectation& expected) const {
  const auto hashed_key = hashed(key);
  PINPOOL_TRY(hashed_key);
  const Shard shard = shard_of(*hashed_key);
  const auto guard = shard.lock(context_.members.stall_timeout());
  PINPOOL_TRY(guard);
  const auto old = shard.look_up(*hashed_key, nullptr);
  PINPOOL_TRY(old);
  if (!*old) return no_key(key);
  PINPOOL_TRY(check(key, *old, expected));
  shard.erase(*old);
  return {};
}

Result<std::size_t> OpenStore::clear() const {
  std::size_t total = 0;
  for (unsigned number = 0; number < shards_per_store; ++number) {
    const Shard shard(context_, record_, number);
    const auto guard = shard.lock(context_.members.stall_timeout());
    PINPOOL_TRY(guard);
    const auto count = shard.clear();
    PINPOOL_TRY(count);
    total += *count;
  }
  return total;
}

Result<> OpenStore::list(unsigned shard, EntryList& list) const {
  const auto guard = Shard(context_, record_, shard).lock(context_.members.stall_timeout());
  PINPOOL_TRY(guard);
  return list_unlocked(shard, list);
}

Result<> OpenStore::list_unlocked(unsigned shard, EntryList& list) const {
  const Shares& shares = context_.shares;
  std::string key;
  return Shard(context_, record_, shard).for_each([&](Line /*cell*/, const EntryCells& entry) {
    const ShareId block = entry.block();
    if (!shares.records().is_live(block)) return;
    entry.read_key(key);
    list.items.push_back({.key_start = list.keys.size(),
                          .key_size = key.size(),
                          .block = shares.reference_to(block),
                          .size = shares.bytes_of(block).size(),
                          .used_at = entry.used_at(),
                          .label = entry.label()});
    list.keys += key;
  });
}

}  // namespace pinpool::pool
