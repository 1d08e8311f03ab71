#pragma once

#include <sys/types.h>

#include <functional>

#include "process/service.hpp"

namespace pinpool::pool {

/// Passes a pool's name to the children of fork that have not joined, when their parent has gone,
/// as after daemon(). Until then they must not hold the listener, or the name would outlast its
/// members' closing of the pool.
///
/// So the parent leaves the listener queued in a socket pair, of which its children inherit one
/// end. If it closes the pool, it takes the listener out. If it dies or calls _exit, the listener
/// stays there, so the name is never free, and the children see the other end hang up.
///
/// All calls need the StateLock, under which `take_over` runs too.
class NameSuccession {
 public:
  /// `take_over` gets the listener, or none if the parent closed the pool before it exited.
  NameSuccession(const process::UninheritedDescriptor& listener,
                 std::function<void(os::Descriptor)> take_over)
      : listener_(listener), take_over_(std::move(take_over)) {}
  NameSuccession(const NameSuccession&) = delete;
  NameSuccession& operator=(const NameSuccession&) = delete;
  ~NameSuccession() = default;

  /// Later children of fork are successors.
  void enable() noexcept { is_enabled_ = true; }
  void disable() noexcept { is_enabled_ = false; }
  /// Ends this process's part as a parent and as a successor. In a successor, gives the listener if
  /// that is still queued.
  os::Descriptor end() noexcept;

 private:
  void offer_listener() noexcept;
  void await_parent() noexcept;
  void on_queue_event();
  void await_exit_of_parent();

  const process::UninheritedDescriptor& listener_;
  std::function<void(os::Descriptor)> take_over_;
  bool is_enabled_ = false;
  pid_t forker_ = 0;  // Noted before a fork, since the parent may have gone when the child runs.
  pid_t parent_ = 0;
  process::UninheritedDescriptor parents_end_;
  os::Descriptor queue_;  // The other end.
  process::UninheritedDescriptor parent_process_;
  process::Watch watch_;
  process::ForkHook before_{[this] { offer_listener(); }, process::ForkStage::before};
  process::ForkHook in_child_{[this] { await_parent(); }, process::ForkStage::child_ready};
};

}  // namespace pinpool::pool
