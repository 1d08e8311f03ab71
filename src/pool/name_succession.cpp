#include "pool/name_succession.hpp"

#include <array>

#include "core/error.hpp"
#include "os/tasks.hpp"
#include "os/unix_socket.hpp"

// A step that fails here leaves the name to the members, and to a child's first use of the pool.

namespace pinpool::pool {

void NameSuccession::offer_listener() noexcept {
  if (!is_enabled_) return;
  forker_ = ::getpid();
  if (parents_end_ || listener_.get() < 0) return;
  (void)core::guarded([this]() -> Result<> {
    auto ends = os::create_socket_pair();
    const std::array byte{std::byte{}};
    if (!ends || !os::send_packet(ends->first.get(), byte, std::array{listener_.get()})) return {};
    parents_end_.reset(std::move(ends->first));
    queue_ = std::move(ends->second);
    queue_.guard();
    return {};
  });
}

void NameSuccession::await_parent() noexcept {
  if (!is_enabled_ || !process::can_start_threads()) return;
  parent_ = forker_;
  (void)core::guarded([this]() -> Result<> {
    if (queue_) return watch_.start(queue_, [this] { on_queue_event(); });
    await_exit_of_parent();
    return {};
  });
}

void NameSuccession::on_queue_event() {
  if (!os::has_hung_up(queue_.get())) return;
  if (os::Descriptor listener = end()) return take_over_(std::move(listener));
  await_exit_of_parent();
}

void NameSuccession::await_exit_of_parent() {
  auto process = os::open_process(parent_);
  // Asked second, so that the descriptor is not of a later process with that id. A parent in
  // another PID namespace shows as 0.
  const pid_t parent_now = ::getppid();
  if (parent_now != parent_ && parent_now != 0) return take_over_({});
  if (!process || parent_now == 0) return;
  parent_process_.reset(std::move(*process));
  (void)watch_.start(*parent_process_, [this] { take_over_(end()); });
}

os::Descriptor NameSuccession::end() noexcept {
  watch_.stop();
  parent_process_.reset();
  os::Descriptor listener;
  std::array<std::byte, 1> byte{};
  if (parents_end_) {
    (void)os::receive_packet(queue_.get(), byte);
  } else if (queue_) {
    (void)core::guarded([&]() -> Result<> {
      // The other successors need it too.
      auto packet = os::peek_packet(queue_.get(), byte);
      if (packet && !packet->descriptors.empty()) listener = std::move(packet->descriptors.front());
      return {};
    });
  }
  queue_ = {};
  parents_end_.reset();
  return listener;
}

}  // namespace pinpool::pool
