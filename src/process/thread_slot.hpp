#pragma once

#include <pinpool/result.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>

#include "process/fork.hpp"

namespace pinpool::process {

inline constexpr std::size_t max_thread_slots = 1024;

/// What one thread has in one slot.
class ThreadValue {
 public:
  ThreadValue() = default;
  ThreadValue(const ThreadValue&) = delete;
  ThreadValue& operator=(const ThreadValue&) = delete;
  virtual ~ThreadValue() = default;
  /// Called under the StateLock when the thread exits or the slot closes, but not in a child of
  /// fork, whose values are only copies.
  virtual void retire() noexcept = 0;
  /// The last call, also in such a child.
  virtual void discard() noexcept { delete this; }
};

/// The last is that of closed slots, and stays null.
using ThreadTable = std::array<std::atomic<ThreadValue*>, max_thread_slots + 1>;

struct ThreadState {
  ThreadTable* table;  ///< never null
  // Only the thread itself writes these two; see ThreadSlot::revoke().
  std::atomic<unsigned> in_fast_path;
  std::atomic<unsigned> slow_path_depth;
};

// Initial-exec TLS: a single load, yet small enough for dlopen.
extern constinit thread_local ThreadState this_thread [[gnu::tls_model("initial-exec")]];

/// Keeps ThreadSlot::revoke() off the values that the thread gets in its scope. Nothing in that
/// scope may call the program, since these do not nest.
class FastPathGuard {
 public:
  [[gnu::always_inline]] FastPathGuard() noexcept {
    this_thread.in_fast_path.store(1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  FastPathGuard(const FastPathGuard&) = delete;
  FastPathGuard& operator=(const FastPathGuard&) = delete;
  [[gnu::always_inline]] ~FastPathGuard() {
    this_thread.in_fast_path.store(0, std::memory_order_release);
  }
};

/// The same for any scope.
class SlowPathGuard {
 public:
  SlowPathGuard() noexcept {
    this_thread.slow_path_depth.store(outer_ + 1, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  SlowPathGuard(const SlowPathGuard&) = delete;
  SlowPathGuard& operator=(const SlowPathGuard&) = delete;
  ~SlowPathGuard() { this_thread.slow_path_depth.store(outer_, std::memory_order_release); }

 private:
  unsigned outer_ = this_thread.slow_path_depth.load(std::memory_order_relaxed);
};

/// Thread-local storage for one pool or cache: like a pthread key, but it is read inline, and
/// closing it retires the values of all threads.
class ThreadSlot {
 public:
  ThreadSlot() noexcept = default;
  ~ThreadSlot() { close(); }
  ThreadSlot(const ThreadSlot&) = delete;
  ThreadSlot& operator=(const ThreadSlot&) = delete;

  Result<> open();
  void close() noexcept;
  [[nodiscard]] std::size_t index() const noexcept { return index_; }

  static ThreadValue* get(std::size_t index) noexcept {
    return (*this_thread.table)[index].load(std::memory_order_relaxed);
  }
  /// The calling thread has no value yet. Takes the value only if it succeeds.
  Result<> set(ThreadValue& value) const;

  /// Retires and discards the values of all threads that are not using theirs just now, and tells
  /// whether none is left. Only for a slot whose values are always used under one of the guards
  /// above. A thread that finds its value gone must look again under the StateLock before set().
  [[nodiscard]] bool revoke() const noexcept;

 private:
  std::size_t index_ = max_thread_slots;
};

}  // namespace pinpool::process
