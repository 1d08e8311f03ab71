#include "pool/name_succession.hpp"

#include <array>

#include "core/error.hpp"
#include "os/unix_socket.hpp"
#include "process/service.hpp"

// A step that fails here leaves the name to the members, and to a child's first use of the pool.

namespace pinpool::pool {

void NameSuccession::offer_listener() noexcept {
  if (files_ == nullptr) return;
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

void NameSuccession::start_successor() noexcept {
  if (files_ == nullptr || files_->bookkeeping.is_lost() || !process::can_start_threads()) return;
  (void)core::guarded([this]() -> Result<> {
    successor_ = std::make_unique<Successor>(address_, *files_, queue_.get(), forker_);
    return {};
  });
}

os::Descriptor NameSuccession::join() noexcept {
  if (successor_) successor_->note_joining();
  return peek_listener(std::exchange(queue_, {}).get());
}

void NameSuccession::prepare_dump() noexcept {
  if (successor_ && (!successor_->is_serving() || listener_.get() >= 0)) successor_.reset();
}

void NameSuccession::end() noexcept {
  files_ = nullptr;
  successor_.reset();
  std::array<std::byte, 1> byte{};
  if (parents_end_) (void)os::receive_packet(queue_.get(), byte);
  queue_ = {};
  parents_end_.reset();
}

}  // namespace pinpool::pool
