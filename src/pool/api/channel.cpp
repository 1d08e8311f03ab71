#include <pinpool/channel.hpp>

#include "core/error.hpp"
#include "pool/api/messages.hpp"
#include "pool/ends/wait_for_any.hpp"

namespace pinpool {

using detail::ChannelEnd;
using detail::Handles;

Endpoint::Endpoint(std::unique_ptr<ChannelEnd> end) noexcept : end_(std::move(end)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;
Endpoint& Endpoint::operator=(Endpoint&&) noexcept = default;
Endpoint::~Endpoint() = default;
Sender::Sender(std::unique_ptr<ChannelEnd> end) noexcept : Endpoint(std::move(end)) {}
Receiver::Receiver(std::unique_ptr<ChannelEnd> end) noexcept : Endpoint(std::move(end)) {}

Result<int> Endpoint::descriptor() noexcept {
  return core::guarded([&] { return end_->descriptor(); });
}

Result<std::size_t> Endpoint::peers() noexcept {
  return core::guarded([&] { return end_->peers(); });
}

void Endpoint::interrupt() noexcept { end_->interrupt(); }

std::size_t Endpoint::capacity() const noexcept { return end_->capacity(); }

std::uint64_t Endpoint::dropped() const noexcept { return end_->dropped(); }

Result<Block> Sender::allocate(std::size_t size, TimeLimit timeout, std::size_t alignment) {
  return allocate_for(Handles::end(*this), size, alignment, timeout);
}

Result<> Sender::send(Block&& block, std::span<const std::byte> bytes, TimeLimit timeout) {
  return detail::pass_block(block, [&](void* data, std::size_t size) {
    return Handles::end(*this).send(data, size, bytes, timeout);
  });
}

Result<> Sender::send(Block&& block, TimeLimit timeout) {
  if (!block) return core::fail_literal(Status::invalid_argument, "cannot send an empty Block");
  return send(std::move(block), {}, timeout);
}

Result<> Sender::send(const Hold& hold, std::span<const std::byte> bytes, TimeLimit timeout) {
  return Handles::end(*this).send_hold(hold.reference(), {.bytes = bytes}, timeout);
}

Result<> Sender::send(const Hold& hold, TimeLimit timeout) { return send(hold, {}, timeout); }

Result<> Sender::send(std::span<const std::byte> bytes, TimeLimit timeout) {
  return Handles::end(*this).send(nullptr, 0, bytes, timeout);
}

Result<std::size_t> Sender::send_batch(std::span<BatchItem> items, TimeLimit timeout) {
  ChannelEnd& end = Handles::end(*this);
  return end.batch(items.size(), timeout, [&](std::size_t index, pool::Pace pace, Timeout wait) {
    BatchItem& item = items[index];
    pool::Outgoing message{.bytes = item.bytes, .pace = pace};
    if (!item.block && item.hold.generation != 0) return end.send_hold(item.hold, message, wait);
    return detail::pass_block(item.block, [&](void* data, std::size_t size) {
      return end.send_block(data, size, message, wait);
    });
  });
}

Result<Message> Receiver::receive(TimeLimit timeout) {
  ChannelEnd& end = Handles::end(*this);
  Result<Message> message;
  pool::Incoming incoming{.bytes = Handles::inline_bytes(*message)};
  if (auto received = end.receive(incoming, timeout); received) [[likely]] {
    complete(*message, incoming, end.pool());
  } else {
    message = core::Failure(std::move(received.error()));
  }
  return message;
}

Result<std::size_t> Receiver::receive_batch(std::span<Message> messages, TimeLimit timeout) {
  ChannelEnd& end = Handles::end(*this);
  return end.batch(messages.size(), timeout, [&](std::size_t index, pool::Pace pace, Timeout wait) {
    Message message;
    pool::Incoming incoming{.bytes = Handles::inline_bytes(message), .pace = pace};
    auto received = end.receive(incoming, wait);
    if (!received) return received;
    complete(message, incoming, end.pool());
    messages[index] = std::move(message);
    return received;
  });
}

Result<std::vector<std::size_t>> wait_for_any(std::span<Endpoint* const> endpoints,
                                              TimeLimit timeout) {
  return core::catching([&]() -> Result<std::vector<std::size_t>> {
    std::vector<ChannelEnd*> ends;
    ends.reserve(endpoints.size());
    for (const Endpoint* each : endpoints) {
      if (each == nullptr)
        return core::fail(Status::invalid_argument, "endpoint {} is null", ends.size());
      ends.push_back(&Handles::end(*each));
    }
    return detail::wait_for_any(ends, timeout);
  });
}

}  // namespace pinpool
