#include "process/pool_map.hpp"

#include <map>
#include <vector>

#include "process/fork.hpp"

namespace pinpool::process {
namespace {

struct MappedPool {
  core::Range range;
  detail::PoolState* pool;
};

/// Guarded by the StateLock.
struct Lists {
  std::map<std::uintptr_t, MappedPool> pools;  // By their ends.
  std::vector<MemoryListener*> listeners;
};

// Never destroyed, since threads may use pools while the program exits.
Lists* lists = nullptr;

Lists& ensure_lists() {
  if (lists == nullptr) lists = new Lists;
  return *lists;
}

}  // namespace

void add_pool(core::Range range, detail::PoolState& pool) {
  const StateLock lock;
  ensure_lists().pools[range.end] = {range, &pool};
  for (MemoryListener* listener : lists->listeners) listener->on_pool_opened(pool);
}

void remove_pool(core::Range range) noexcept {
  const StateLock lock;
  if (lists != nullptr && lists->pools.erase(range.end) != 0) announce_unmapping(range);
}

void announce_unmapping(core::Range range) noexcept {
  const StateLock lock;
  if (lists == nullptr) return;
  for (MemoryListener* listener : lists->listeners) listener->on_pool_closed(range);
}

detail::PoolState* find_pool(core::Range range) noexcept {
  const StateLock lock;
  if (lists == nullptr) return nullptr;
  const auto next = lists->pools.upper_bound(range.begin);
  const bool found = next != lists->pools.end() && next->second.range.contains(range);
  return found ? next->second.pool : nullptr;
}

void for_each_pool(const std::function<void(detail::PoolState&)>& visit) {
  const StateLock lock;
  for (const auto& [end, mapped] : ensure_lists().pools) visit(*mapped.pool);
}

void add_listener(MemoryListener& listener) {
  const StateLock lock;
  ensure_lists().listeners.push_back(&listener);
}

void remove_listener(MemoryListener& listener) noexcept {
  const StateLock lock;
  if (lists != nullptr) std::erase(lists->listeners, &listener);
}

void tell_listeners(void (MemoryListener::*news)() noexcept) noexcept {
  const StateLock lock;
  if (lists == nullptr) return;
  for (MemoryListener* listener : lists->listeners) (listener->*news)();
}

}  // namespace pinpool::process
