#pragma once

#include <atomic>
#include <utility>

namespace pinpool::preload {

enum class Activity { own_call, heap_lookup };

/// Marks the calling thread as being within an activity, for its scope. Its signal handlers see
/// that too.
template <Activity activity>
class ThreadMark {
 public:
  ThreadMark() noexcept : was_within_(std::exchange(is_within, true)) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ThreadMark(const ThreadMark&) = delete;
  ThreadMark& operator=(const ThreadMark&) = delete;
  ~ThreadMark() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    is_within = was_within_;
  }

  static inline constinit thread_local bool is_within [[gnu::tls_model("initial-exec")]] = false;

 private:
  bool was_within_;
};

/// Within the library, whose own memory must not come from the heap: the thread may hold any of its
/// locks.
using OwnCall = ThreadMark<Activity::own_call>;
/// Reading the heap's pools, which the handlers of fork destroy in a child.
using HeapLookup = ThreadMark<Activity::heap_lookup>;

}  // namespace pinpool::preload
