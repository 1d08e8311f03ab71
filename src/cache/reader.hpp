#pragma once

#include <atomic>
#include <cstdint>

#include "process/fork.hpp"

namespace pinpool::cache {

/// The thread that fills the event log. It never ends, since that would free its stack, which may
/// be watched; between a stop and a start it sleeps. Its calls need the StateLock.
class Reader {
 public:
  /// Takes the userfaultfd, and sets running_userfault. `news` stays open until the next start.
  bool start(os::Descriptor userfault, int news);
  /// Closes the userfaultfd.
  void stop() noexcept;

  [[nodiscard]] int userfault() const noexcept { return userfault_.get(); }

 private:
  enum State : std::uint32_t { absent, reading, asleep, broken };

  static void* run(void* self);

  process::UninheritedDescriptor userfault_;
  process::UninheritedDescriptor stop_;
  int news_ = -1;
  std::atomic<std::uint32_t> state_ = absent;  // Setting it to `reading` publishes the rest.
  process::ForkHook fork_hook_{[this] { state_ = absent; }};
};

}  // namespace pinpool::cache
