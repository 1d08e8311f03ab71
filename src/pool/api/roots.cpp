// Roots are the entries of one store, which the first root creates.

#include <pinpool/pool.hpp>

#include <algorithm>

#include "pool/api/entries.hpp"
#include "pool/api/handle_checks.hpp"

namespace pinpool {
namespace {

using detail::PoolState;
using pool::Expectation;
using pool::OpenStore;
using IfAbsent = pool::Stores::IfAbsent;

template <class Body>
auto with_roots(PoolState& state, std::string_view name, IfAbsent if_absent,
                const Body& body) noexcept {
  return state.as_member([&]() -> std::invoke_result_t<Body, OpenStore> {
    PINPOOL_TRY(OpenStore::check_root_name(name));
    const auto record = state.stores().roots(if_absent);
    PINPOOL_TRY(record);
    if (*record == nullptr) return OpenStore::no_root(name);
    return body(state.store(**record));
  });
}

}  // namespace

Result<> detail::put_root(PoolState& state, std::string_view name, Reference block,
                          const Expectation& expected) noexcept {
  return with_roots(state, name, IfAbsent::create, [&](const OpenStore& roots) -> Result<> {
    const auto key = roots.prepare_put(name);
    PINPOOL_TRY(key);
    return roots.put(*key, block, {}, expected, roots.now());
  });
}

Result<> Pool::publish_root(std::string_view name, const Hold& hold) noexcept {
  return put_root(*state_, name, hold.reference(), Expectation::absent());
}

Result<> Pool::replace_root(std::string_view name, const Hold& hold,
                            std::optional<Reference> expected) noexcept {
  return put_root(*state_, name, hold.reference(), Expectation::of(expected));
}

Result<> Pool::remove_root(std::string_view name, std::optional<Reference> expected) noexcept {
  return with_roots(*state_, name, IfAbsent::give_null, [&](const OpenStore& roots) {
    return roots.remove(name, Expectation::of(expected));
  });
}

Result<Hold> Pool::find_root(std::string_view name) noexcept {
  return as_hold(*state_,
                 with_roots(*state_, name, IfAbsent::give_null,
                            [&](const OpenStore& roots) { return roots.require(name, nullptr); }));
}

Result<std::vector<Root>> Pool::roots() noexcept {
  return state_->as_member([&]() -> Result<std::vector<Root>> {
    const auto record = state_->stores().roots(IfAbsent::give_null);
    PINPOOL_TRY(record);
    pool::EntryList list;
    for (unsigned shard = 0; *record != nullptr && shard < pool::shards_per_store; ++shard)
      PINPOOL_TRY(state_->store(**record).list(shard, list));
    std::vector<Root> all;
    all.reserve(list.items.size());
    for (const pool::EntryList::Item& item : list.items)
      all.push_back({std::string(list.key_of(item)), item.block, item.size});
    std::ranges::sort(all, {}, &Root::name);
    return all;
  });
}

}  // namespace pinpool
