#pragma once

#include <cstdint>
#include <functional>

#include "core/range.hpp"

// Which addresses are pools, and who needs to know when memory goes.

namespace pinpool::detail {
class PoolState;
}

namespace pinpool::process {

void add_pool(core::Range range, detail::PoolState& pool);
/// Tells the listeners. Call it before the range is unmapped.
void remove_pool(core::Range range) noexcept;
/// Tells them the same of a mapping of the library's that is no pool's own memory.
void announce_unmapping(core::Range range) noexcept;
/// The pool whose reserved range has all of this one, or null.
detail::PoolState* find_pool(core::Range range) noexcept;
void for_each_pool(const std::function<void(detail::PoolState&)>& visit);

/// Is called under the StateLock, also in a child of fork.
class MemoryListener {
 public:
  MemoryListener(const MemoryListener&) = delete;
  MemoryListener& operator=(const MemoryListener&) = delete;

  virtual void on_pool_opened(detail::PoolState& pool) noexcept = 0;
  virtual void on_pool_closed(core::Range range) noexcept = 0;
  /// The monitor has logged new events.
  virtual void on_events() noexcept = 0;
  /// The monitor is about to stop watching everything.
  virtual void on_watching_ended() noexcept = 0;

 protected:
  MemoryListener() = default;
  ~MemoryListener() = default;
};

void add_listener(MemoryListener& listener);
/// Once this returns, no call to it is running.
void remove_listener(MemoryListener& listener) noexcept;
void tell_listeners(void (MemoryListener::*news)() noexcept) noexcept;

}  // namespace pinpool::process
