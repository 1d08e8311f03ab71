#pragma once

#include <algorithm>
#include <atomic>

#include "core/deadline.hpp"

namespace pinpool::core {

/// Limits how often some work is done. Its tokens are time: it gains a second each second, and
/// holds at most `capacity`. Threads that race may overdraw it a little.
class TokenBucket {
 public:
  explicit TokenBucket(Timeout capacity) noexcept : capacity_(capacity) {}

  [[nodiscard]] bool has_tokens() const noexcept {
    return full_at_.load() - capacity_ < Clock::now();
  }
  void spend(Timeout tokens) noexcept {
    full_at_ = std::max(full_at_.load(), Clock::now()) + tokens;
  }

 private:
  using Clock = Deadline::Clock;

  Timeout capacity_;
  std::atomic<Clock::time_point> full_at_;
};

}  // namespace pinpool::core
