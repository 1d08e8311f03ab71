#include "c_api/endpoints.hpp"
#include "pool/ends/service_ends.hpp"

using namespace pinpool;
using namespace pinpool::c_api;
using detail::Handles;

// NOLINTBEGIN(readability-identifier-naming): the C interface names them.
struct pinpool_client {
  Client handle;
};

struct pinpool_server {
  Server handle;
};
// NOLINTEND(readability-identifier-naming)

namespace {

/// Makes the handle of a reply from the end that `transfer()` gives. The handle comes first, since
/// a lack of memory afterwards could not undo the transfer.
template <class Handle, class Transfer>
pinpool_status deliver_reply(Handle** reply, const Transfer& transfer) {
  PINPOOL_REQUIRE(reply);
  *reply = nullptr;
  using End = decltype(Handle::handle);
  std::unique_ptr<Handle> made(
      new (std::nothrow) Handle{Handles::make_end<End>(std::unique_ptr<detail::ChannelEnd>())});
  if (!made) return report(core::no_memory().value());
  auto end = transfer();
  if (!end) return report(end.error());
  made->handle = Handles::make_end<End>(std::move(*end));
  *reply = made.release();
  return PINPOOL_OK;
}

template <class Send>
pinpool_status request(pinpool_client* client, const void* bytes, size_t size, int64_t timeout_ns,
                       pinpool_receiver** reply, const Send& send) {
  PINPOOL_REQUIRE(client);
  if (size != 0) PINPOOL_REQUIRE(bytes);
  auto& end = static_cast<detail::ClientEnd&>(Handles::end(client->handle));
  const Timeout timeout = to_timeout(timeout_ns);
  return deliver_reply(reply, [&] {
    return end.request(bytes_at(bytes, size), timeout,
                       [&](pool::Outgoing& message) { return send(end, message, timeout); });
  });
}

}  // namespace

pinpool_status pinpool_client_open(pinpool_pool* pool, const char* service, const char* options,
                                   pinpool_client** client) {
  return open_end(pool, &Pool::client, service, options, client);
}

void pinpool_client_close(pinpool_client* client) { delete client; }

pinpool_status pinpool_send_request(pinpool_client* client, void* block, size_t block_size,
                                    const void* bytes, size_t size, int64_t timeout_ns,
                                    pinpool_receiver** reply) {
  return request(client, bytes, size, timeout_ns, reply,
                 [&](detail::ClientEnd& end, pool::Outgoing& message, Timeout timeout) {
                   return end.send_block(block, block_size, message, timeout);
                 });
}

pinpool_status pinpool_send_request_hold(pinpool_client* client, pinpool_reference block,
                                         const void* bytes, size_t size, int64_t timeout_ns,
                                         pinpool_receiver** reply) {
  return request(client, bytes, size, timeout_ns, reply,
                 [&](detail::ClientEnd& end, const pool::Outgoing& message, Timeout timeout) {
                   return end.send_hold(from_c(block), message, timeout);
                 });
}

pinpool_status pinpool_server_open(pinpool_pool* pool, const char* service, const char* options,
                                   pinpool_server** server) {
  return open_end(pool, &Pool::server, service, options, server);
}

void pinpool_server_close(pinpool_server* server) { delete server; }

pinpool_status pinpool_receive_request(pinpool_server* server, pinpool_message* request,
                                       int64_t timeout_ns, pinpool_sender** reply) {
  PINPOOL_REQUIRE(server);
  PINPOOL_REQUIRE(request);
  auto& end = static_cast<detail::ServerEnd&>(Handles::end(server->handle));
  pool::Incoming incoming = incoming_for(*request, heap::Lifetime::scoped);
  const pinpool_status status =
      deliver_reply(reply, [&] { return end.receive_request(incoming, to_timeout(timeout_ns)); });
  complete(*request, status == PINPOOL_OK ? incoming : pool::Incoming(), end.pool());
  return status;
}

pinpool_endpoint* pinpool_client_endpoint(pinpool_client* client) { return endpoint_of(client); }

pinpool_endpoint* pinpool_server_endpoint(pinpool_server* server) { return endpoint_of(server); }
