#pragma once

#include <pinpool/result.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>

#include "pool/recovery.hpp"
#include "process/service.hpp"

namespace pinpool::pool {

/// Has the service thread reclaim the dead and end quarantines, in pools whose options ask for it.
/// A member looks only if no other has since its last tick, so the work does not grow with the
/// square of the members, and a stopped one is in nobody's way.
class Patrol {
 public:
  Patrol(std::atomic<std::uint64_t>& rounds, Recovery& recovery)
      : rounds_(rounds), recovery_(recovery) {}

  Result<> start() {
    if (!recovery_.needs_patrol()) return {};
    return ticks_.start(period, [this] {
      if (!rounds_.compare_exchange_strong(seen_, seen_ + 1)) return;
      ++seen_;
      // What is left over is done at a later tick.
      (void)recovery_.sweep_departed(Timeout::zero(), time_slice);
    });
  }
  void stop() noexcept { ticks_.stop(); }

 private:
  static constexpr Timeout period = std::chrono::milliseconds(50);
  static constexpr Timeout time_slice = std::chrono::milliseconds(5);

  std::atomic<std::uint64_t>& rounds_;
  Recovery& recovery_;
  std::uint64_t seen_ = 0;  // Only the service thread uses it.
  process::Ticker ticks_;
};

}  // namespace pinpool::pool
