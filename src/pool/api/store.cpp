// The public class Store, as a facade over pool::OpenStore.

#include <pinpool/pool.hpp>
#include <pinpool/store.hpp>

#include "pool/api/entries.hpp"
#include "pool/api/handle_checks.hpp"

namespace pinpool {

using detail::Handles;
using detail::PoolState;
using detail::with_store;
using pool::Expectation;
using pool::OpenStore;
using pool::ShareId;

namespace {

/// Calls `step(index, used_at)` for each key until it fails or gives false, and fetches the buckets
/// of later keys meanwhile.
template <class Step>
Result<> for_each_in_batch(const OpenStore& store, std::span<const std::string_view> keys,
                           std::size_t label_count, const Step& step) {
  if (label_count != 0 && label_count != keys.size()) {
    return core::fail(Status::invalid_argument, "the batch has {} keys, but {} labels", keys.size(),
                      label_count);
  }
  constexpr std::size_t keys_ahead = 4;
  const Timeout now = store.now();
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (index + keys_ahead < keys.size()) store.prefetch(keys[index + keys_ahead]);
    const Result<bool> goes_on = step(index, now - Timeout(index));
    PINPOOL_TRY(goes_on);
    if (!*goes_on) break;
  }
  return {};
}

enum class AtMiss : bool { go_on, stop };

Result<std::vector<Hold>> get_batch(const Store& handle, std::span<const std::string_view> keys,
                                    std::span<Label> labels, AtMiss at_miss) noexcept {
  return with_store(handle, [&](const OpenStore& store) -> Result<std::vector<Hold>> {
    std::vector<Hold> holds;
    holds.reserve(keys.size());
    const auto get = [&](std::size_t index, Timeout used_at) -> Result<bool> {
      const auto block = store.get(keys[index], labels.empty() ? nullptr : &labels[index], used_at);
      PINPOOL_TRY(block);
      if (*block == ShareId::none && at_miss == AtMiss::stop) return false;
      holds.push_back(*block != ShareId::none ? Handles::make_hold(Handles::state(handle), *block)
                                              : Hold());
      return true;
    };
    PINPOOL_TRY(for_each_in_batch(store, keys, labels.size(), get));
    return holds;
  });
}

Result<> put_handle(const Store& store, std::string_view key, Block& block, const Label& label,
                    const Expectation& expected) noexcept {
  PoolState& state = Handles::state(store);
  PINPOOL_TRY(state.as_member_catching([&] { return check_handle(state, block, "put"); }));
  PINPOOL_TRY(detail::put_owned(store, key, block.bytes(), label, expected));
  Handles::forget(block);
  return {};
}

}  // namespace

Result<> detail::put_shared(const Store& store, std::string_view key, Reference block,
                            const Label& label, const Expectation& expected) noexcept {
  return with_store(store, [&](const OpenStore& open) -> Result<> {
    const auto hashed_key = open.prepare_put(key);
    PINPOOL_TRY(hashed_key);
    return open.put(*hashed_key, block, label, expected, open.now());
  });
}

Result<> detail::put_owned(const Store& store, std::string_view key,
                           std::span<const std::byte> block, const Label& label,
                           const Expectation& expected) noexcept {
  PoolState& state = Handles::state(store);
  return with_store(store, [&](const OpenStore& open) -> Result<> {
    const auto hashed_key = open.prepare_put(key);
    PINPOOL_TRY(hashed_key);
    const auto before = state.heap().find_owned(block.data(), "put");
    PINPOOL_TRY(before);
    const auto id = state.shares().share(block.data(), block.size());
    PINPOOL_TRY(id);
    const Reference shared = state.shares().reference_to(*id);
    auto done =
        core::catching([&] { return open.put(*hashed_key, shared, label, expected, open.now()); });
    if (!done) {
      state.shares().unshare(*id, before->state);
      return done;
    }
    (void)state.try_drop(shared, pool::Shares::FastPathStage::none);
    return {};
  });
}

Result<> detail::put_batch(const Store& store, std::span<const std::string_view> keys,
                           std::span<const Reference> blocks,
                           std::span<const Label> labels) noexcept {
  return with_store(store, [&](const OpenStore& open) -> Result<> {
    if (blocks.size() != keys.size()) {
      return core::fail(Status::invalid_argument, "the batch has {} keys, but {} holds",
                        keys.size(), blocks.size());
    }
    const auto put = [&](std::size_t index, Timeout used_at) -> Result<bool> {
      const auto key = open.prepare_put(keys[index]);
      PINPOOL_TRY(key);
      PINPOOL_TRY(
          open.put(*key, blocks[index], labels.empty() ? Label() : labels[index], {}, used_at));
      return true;
    };
    return for_each_in_batch(open, keys, labels.size(), put);
  });
}

Result<Store> Pool::store(std::string_view name, const StoreOptions& options) noexcept {
  return state_->as_member([&]() -> Result<Store> {
    const auto record = state_->stores().open(name, options);
    PINPOOL_TRY(record);
    state_->note_store_use();
    return Handles::make_store(state_, **record);
  });
}

Result<Hold> Store::get(std::string_view key, Label* label) noexcept {
  return as_hold(
      *pool_, with_store(*this, [&](const OpenStore& store) { return store.require(key, label); }));
}

Result<Hold> Store::wait(std::string_view key, TimeLimit timeout, Label* label) {
  return as_hold(*pool_, with_store(*this, [&](const OpenStore& store) {
    return store.wait(key, timeout, label);
  }));
}

// NOLINTBEGIN(readability-make-member-function-const): a const handle must not change its store.
Result<bool> Store::contains(std::string_view key) noexcept {
  return with_store(*this, [&](const OpenStore& store) { return store.contains(key); });
}

Result<> Store::put(std::string_view key, const Hold& hold, const Label& label) noexcept {
  return detail::put_shared(*this, key, hold.reference(), label, {});
}

Result<> Store::put(std::string_view key, Block&& block, const Label& label) noexcept {
  return put_handle(*this, key, block, label, {});
}

Result<> Store::put_if_absent(std::string_view key, const Hold& hold, const Label& label) noexcept {
  return detail::put_shared(*this, key, hold.reference(), label, Expectation::absent());
}

Result<> Store::put_if_absent(std::string_view key, Block&& block, const Label& label) noexcept {
  return put_handle(*this, key, block, label, Expectation::absent());
}

Result<> Store::replace(std::string_view key, const ExpectedEntry& expected, const Hold& hold,
                        const Label& label) noexcept {
  return detail::put_shared(*this, key, hold.reference(), label, Expectation::of(expected));
}

Result<> Store::remove(std::string_view key,
                       const std::optional<ExpectedEntry>& expected) noexcept {
  return with_store(
      *this, [&](const OpenStore& store) { return store.remove(key, Expectation::of(expected)); });
}

Result<std::vector<Hold>> Store::get_many(std::span<const std::string_view> keys,
                                          std::span<Label> labels) noexcept {
  return get_batch(*this, keys, labels, AtMiss::go_on);
}

Result<std::vector<Hold>> Store::get_run(std::span<const std::string_view> keys,
                                         std::span<Label> labels) noexcept {
  return get_batch(*this, keys, labels, AtMiss::stop);
}

Result<> Store::put_many(std::span<const std::string_view> keys, std::span<const Hold> holds,
                         std::span<const Label> labels) noexcept {
  return core::catching([&] {
    std::vector<Reference> blocks(holds.size());
    std::ranges::transform(holds, blocks.begin(), &Hold::reference);
    return detail::put_batch(*this, keys, blocks, labels);
  });
}

Result<std::size_t> Store::remove_many(std::span<const std::string_view> keys) noexcept {
  return with_store(*this, [&](const OpenStore& store) -> Result<std::size_t> {
    std::size_t count = 0;
    const auto remove = [&](std::size_t index, Timeout /*used_at*/) -> Result<bool> {
      auto removed = store.remove(keys[index], {});
      if (removed.status() != Status::not_found) PINPOOL_TRY(removed);
      count += removed ? 1 : 0;
      return true;
    };
    PINPOOL_TRY(for_each_in_batch(store, keys, 0, remove));
    return count;
  });
}

Result<std::size_t> Store::clear() noexcept {
  return with_store(*this, [](const OpenStore& store) { return store.clear(); });
}

Result<> Store::for_each(const std::function<bool(const StoreEntry&)>& visit) {
  for (unsigned shard = 0; shard < pool::shards_per_store; ++shard) {
    pool::EntryList list;
    PINPOOL_TRY(with_store(*this, [&](const OpenStore& store) { return store.list(shard, list); }));
    for (const pool::EntryList::Item& item : list.items) {
      if (!visit(list.entry_of(item))) return {};
    }
  }
  return {};
}
// NOLINTEND(readability-make-member-function-const)

StoreStats Store::stats() const noexcept { return pool::Stores::stats_of(Handles::record(*this)); }

}  // namespace pinpool
