#pragma once

#include <pinpool/result.hpp>

#include <array>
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
using ThreadTable = std::array<ThreadValue*, max_thread_slots + 1>;

// One pointer of initial-exec TLS: a single load, yet small enough for dlopen. It is never null.
extern constinit thread_local ThreadTable* thread_table [[gnu::tls_model("initial-exec")]];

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

  static ThreadValue* get(std::size_t index) noexcept { return (*thread_table)[index]; }
  /// The calling thread has no value yet. Takes the value only if it succeeds.
  Result<> set(ThreadValue& value) const;

 private:
  std::size_t index_ = max_thread_slots;
};

}  // namespace pinpool::process
