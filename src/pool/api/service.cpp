#include <pinpool/service.hpp>

#include "pool/api/messages.hpp"
#include "pool/ends/service_ends.hpp"

namespace pinpool {
namespace {

using detail::Handles;

template <class Send>
Result<Receiver> send_request(Client& client, std::span<const std::byte> bytes, Timeout timeout,
                              const Send& send) {
  auto& end = static_cast<detail::ClientEnd&>(Handles::end(client));
  auto reply =
      end.request(bytes, timeout, [&](pool::Outgoing& message) { return send(end, message); });
  PINPOOL_TRY(reply);
  return Handles::make_end<Receiver>(std::move(*reply));
}

}  // namespace

Client::Client(std::unique_ptr<detail::ChannelEnd> end) noexcept : Endpoint(std::move(end)) {}
Server::Server(std::unique_ptr<detail::ChannelEnd> end) noexcept : Endpoint(std::move(end)) {}

Result<Receiver> Client::request(Block&& block, std::span<const std::byte> bytes,
                                 TimeLimit timeout) {
  return send_request(*this, bytes, timeout, [&](detail::ClientEnd& end, pool::Outgoing& message) {
    return detail::pass_block(block, [&](void* data, std::size_t size) {
      return end.send_block(data, size, message, timeout);
    });
  });
}

Result<Receiver> Client::request(const Hold& hold, std::span<const std::byte> bytes,
                                 TimeLimit timeout) {
  return send_request(*this, bytes, timeout,
                      [&](detail::ClientEnd& end, const pool::Outgoing& message) {
                        return end.send_hold(hold.reference(), message, timeout);
                      });
}

Result<Receiver> Client::request(std::span<const std::byte> bytes, TimeLimit timeout) {
  return request(Block(), bytes, timeout);
}

Result<Block> Client::allocate(std::size_t size, TimeLimit timeout, std::size_t alignment) {
  return allocate_for(Handles::end(*this), size, alignment, timeout);
}

Result<ServiceRequest> Server::receive(TimeLimit timeout) {
  auto& end = static_cast<detail::ServerEnd&>(Handles::end(*this));
  Message message;
  pool::Incoming incoming{.bytes = Handles::inline_bytes(message)};
  auto reply = end.receive_request(incoming, timeout);
  PINPOOL_TRY(reply);
  complete(message, incoming, end.pool());
  return ServiceRequest{std::move(message), Handles::make_end<Sender>(std::move(*reply))};
}

}  // namespace pinpool
