#pragma once

#include <pinpool/result.hpp>
#include <pinpool/store.hpp>

#include <optional>
#include <string_view>
#include <vector>

#include "pool/stores/evictor.hpp"
#include "pool/stores/stores.hpp"

namespace pinpool::pool {

/// What a key must have for a change to happen. The default accepts anything.
struct Expectation {
  static Expectation absent() noexcept { return {.is_absent = true, .entry = {}}; }
  static Expectation of(const std::optional<ExpectedEntry>& entry) noexcept {
    return {.entry = entry};
  }

  bool is_absent = false;
  std::optional<ExpectedEntry> entry;
};

/// Copies of some of a store's entries, with all keys in one string.
struct EntryList {
  struct Item {
    std::size_t key_start;
    std::size_t key_size;
    Reference block;
    std::size_t size;
    Timeout used_at;
    Label label;
  };

  [[nodiscard]] std::string_view key_of(const Item& item) const noexcept {
    return {keys.data() + item.key_start, item.key_size};
  }
  [[nodiscard]] StoreEntry entry_of(const Item& item) const noexcept {
    return {.key = key_of(item), .block = item.block, .size = item.size, .label = item.label};
  }

  std::vector<Item> items;
  std::string keys;
};

/// The operations on one store. An object is only a few references, and is made for each call.
class OpenStore {
 public:
  OpenStore(Stores& stores, Evictor& evictor, StoreRecord& record) noexcept
      : context_(stores.context()), evictor_(evictor), record_(record) {}

  /// Refuses a name that no root can have.
  static Result<> check_root_name(std::string_view name);
  [[gnu::cold]] static core::Failure no_root(std::string_view name);

  /// The time to note for a use now. A batch gives later keys earlier times, so that a run is
  /// evicted from its end.
  [[nodiscard]] Timeout now() const noexcept {
    return record_.evicts ? core::monotonic_time() : Timeout::zero();
  }
  void prefetch(std::string_view key) const;

  /// Takes a hold on a key's block, or gives `none`. Neither counts the lookup nor notes a use.
  Result<ShareId> peek(std::string_view key, Label* label) const;
  /// As peek(), but counts the lookup and notes the use.
  Result<ShareId> get(std::string_view key, Label* label, Timeout used_at) const;
  /// As get(), but fails if the key is absent.
  Result<ShareId> require(std::string_view key, Label* label) const;
  Result<ShareId> wait(std::string_view key, Timeout timeout, Label* label) const;
  [[nodiscard]] Result<bool> contains(std::string_view key) const;

  /// Checks and hashes a key, and starts to fetch its bucket.
  [[nodiscard]] Result<HashedKey> prepare_put(std::string_view key) const;
  Result<> put(const HashedKey& key, Reference block, const Label& label,
               const Expectation& expected, Timeout used_at) const;
  /// As put(), whatever the byte limit says.
  Result<> put_beyond_limit(const HashedKey& key, Reference block, const Label& label,
                            const Expectation& expected, Timeout used_at) const;
  Result<> remove(std::string_view key, const Expectation& expected) const;
  Result<std::size_t> clear() const;

  /// Adds one shard's entries to `list`, under the shard's lock.
  Result<> list(unsigned shard, EntryList& list) const;
  /// As list(), without the lock. The result is right if the shard's changes() stays the same.
  Result<> list_unlocked(unsigned shard, EntryList& list) const;

 private:
  [[nodiscard]] Shard shard_of(const HashedKey& key) const noexcept {
    return {context_, record_, key.shard};
  }
  [[nodiscard, gnu::always_inline]] Result<HashedKey> hashed(std::string_view key) const;
  [[gnu::always_inline]] Result<Shard::Found> hold(const HashedKey& key, Label* label) const;
  void count_lookup(const Shard::Found& found, Timeout used_at) const noexcept;
  Result<> check(std::string_view key, const Shard::Found& found,
                 const Expectation& expected) const;
  [[nodiscard, gnu::cold]] core::Failure no_key(std::string_view key) const;
  /// Evicts until a put of `size` bytes stays within the limit. Needs the limit_lock.
  Result<> make_room_within_limit(const HashedKey& key, std::size_t size,
                                  const Expectation& expected) const;

  const StoreContext& context_;
  Evictor& evictor_;
  StoreRecord& record_;
};

}  // namespace pinpool::pool
