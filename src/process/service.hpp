#pragma once

#include <pinpool/result.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>

#include "process/fork.hpp"

namespace pinpool::process {

/// Has the service thread call a function each time that a descriptor becomes readable anew. The
/// function runs under the StateLock, so it must be brief; it may stop its own watch.
/// A child of fork inherits no watches.
class Watch {
 public:
  enum class Lock { held, not_held };

  Watch() noexcept = default;
  ~Watch() { stop(); }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  /// The descriptor must stay open until the watch stops.
  Result<> start(int descriptor, std::function<void()> on_readable, Lock lock = Lock::held);
  /// Asks for another call if the descriptor is still readable.
  void repeat() const noexcept;
  /// Once this returns, the function is not running on another thread. With Lock::not_held, neither
  /// the function nor a holder of the StateLock may call it.
  void stop() noexcept;

 private:
  std::uint64_t key_ = 0;
  int descriptor_ = -1;
};

/// A Watch on a periodic timer of its own.
class Ticker {
 public:
  Result<> start(std::chrono::nanoseconds period, std::function<void()> on_tick);
  void stop() noexcept;

 private:
  UninheritedDescriptor timer_;
  Watch watch_;
};

/// Work that the service thread does on request, and outside the StateLock: it may take a while,
/// and call the program. Long work goes in steps, each of which requests the next.
class Chore {
 public:
  /// Does nothing if it has been started in this process.
  Result<> start(std::function<void()> step);
  [[nodiscard]] bool is_started() const noexcept { return started_.load(); }
  /// Takes no lock. Does nothing if it is not started, or if a step is due already.
  void request(std::chrono::nanoseconds delay = std::chrono::nanoseconds(1)) noexcept;
  /// Waits for a step that is running.
  void stop() noexcept;

 private:
  UninheritedDescriptor timer_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> due_ = false;
  ForkHook forget_{[this] { started_ = due_ = false; }};
  Watch watch_;  // Last, so that it stops first.
};

}  // namespace pinpool::process
