// An event count: a futex word with which a waker makes a system call only if someone sleeps. Bit 0
// asks for a wake-up, and the other bits count the wake-ups.
//
// A sleeper sets the bit and then tests its condition; a waker changes the condition and then reads
// the bit. All four are sequentially consistent, so one of the two sees the other.
#pragma once

#include "os/thread.hpp"

namespace pinpool::os {

/// Gives the value to pass to futex_wait().
[[nodiscard]] inline std::uint32_t announce_sleep(std::atomic<std::uint32_t>& word) noexcept {
  return word.fetch_or(1) | 1U;
}

inline void wake_all_announced(std::atomic<std::uint32_t>& word) noexcept {
  for (std::uint32_t seen = word; seen % 2 != 0;) {
    if (word.compare_exchange_weak(seen, seen + 1)) return (void)futex_wake_all(word);
  }
}

inline void wake_one_announced(std::atomic<std::uint32_t>& word) noexcept {
  if (word % 2 == 0) return;
  // Bit 0 stays set for the other sleepers, and is cleared only if there are none.
  word += 2;
  if (futex_wake(word, 1) == 0) wake_all_announced(word);
}

}  // namespace pinpool::os
