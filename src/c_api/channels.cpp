#include "c_api/endpoints.hpp"

using namespace pinpool;
using namespace pinpool::c_api;
using detail::Handles;

namespace {

static_assert(PINPOOL_MAX_INLINE_BYTES == max_inline_bytes);

template <class T>
pinpool_status deliver_query(pinpool_endpoint* handle, Result<T> (Endpoint::*query)() noexcept,
                             T* answer) noexcept {
  PINPOOL_REQUIRE(handle);
  PINPOOL_REQUIRE(answer);
  return deliver((reinterpret_cast<Endpoint*>(handle)->*query)(),
                 [&](T value) { *answer = value; });
}

[[gnu::always_inline]] inline pinpool_status receive(pinpool_receiver* receiver,
                                                     pinpool_message* message,
                                                     heap::Lifetime lifetime, int64_t timeout_ns) {
  PINPOOL_REQUIRE(receiver);
  PINPOOL_REQUIRE(message);
  pool::Incoming incoming = incoming_for(*message, lifetime);
  detail::ChannelEnd& end = Handles::end(receiver->handle);
  const auto received = end.receive(incoming, to_timeout(timeout_ns));
  complete(*message, incoming, end.pool());
  return status_of(received);
}

pinpool_status deliver_count(const Result<std::size_t>& result, size_t* count) noexcept {
  if (count != nullptr) *count = result.value_or(0);
  return status_of(result);
}

}  // namespace

pinpool_status pinpool_sender_open(pinpool_pool* pool, const char* channel, const char* options,
                                   pinpool_sender** sender) {
  return open_end(pool, &Pool::sender, channel, options, sender);
}

pinpool_status pinpool_receiver_open(pinpool_pool* pool, const char* channel, const char* options,
                                     pinpool_receiver** receiver) {
  return open_end(pool, &Pool::receiver, channel, options, receiver);
}

void pinpool_sender_close(pinpool_sender* sender) { delete sender; }

void pinpool_receiver_close(pinpool_receiver* receiver) { delete receiver; }

pinpool_status pinpool_send(pinpool_sender* sender, void* block, size_t block_size,
                            const void* bytes, size_t size, int64_t timeout_ns) {
  PINPOOL_REQUIRE(sender);
  if (size != 0) PINPOOL_REQUIRE(bytes);
  return status_of(Handles::end(sender->handle)
                       .send(block, block_size, {static_cast<const std::byte*>(bytes), size},
                             to_timeout(timeout_ns)));
}

pinpool_status pinpool_send_hold(pinpool_sender* sender, pinpool_reference block, const void* bytes,
                                 size_t size, int64_t timeout_ns) {
  PINPOOL_REQUIRE(sender);
  if (size != 0) PINPOOL_REQUIRE(bytes);
  return status_of(
      Handles::end(sender->handle)
          .send_hold(from_c(block), {.bytes = bytes_at(bytes, size)}, to_timeout(timeout_ns)));
}

pinpool_status pinpool_receive(pinpool_receiver* receiver, pinpool_message* message,
                               int64_t timeout_ns) {
  return receive(receiver, message, heap::Lifetime::raw, timeout_ns);
}

pinpool_status pinpool_receive_scoped(pinpool_receiver* receiver, pinpool_message* message,
                                      int64_t timeout_ns) {
  return receive(receiver, message, heap::Lifetime::scoped, timeout_ns);
}

pinpool_status pinpool_sender_descriptor(pinpool_sender* sender, int* descriptor) {
  return deliver_query(endpoint_of(sender), &Endpoint::descriptor, descriptor);
}

pinpool_status pinpool_receiver_descriptor(pinpool_receiver* receiver, int* descriptor) {
  return deliver_query(endpoint_of(receiver), &Endpoint::descriptor, descriptor);
}

pinpool_status pinpool_sender_peers(pinpool_sender* sender, size_t* peers) {
  return deliver_query(endpoint_of(sender), &Endpoint::peers, peers);
}

pinpool_status pinpool_receiver_peers(pinpool_receiver* receiver, size_t* peers) {
  return deliver_query(endpoint_of(receiver), &Endpoint::peers, peers);
}

uint64_t pinpool_sender_dropped(const pinpool_sender* sender) {
  return sender != nullptr ? sender->handle.dropped() : 0;
}

uint64_t pinpool_receiver_dropped(const pinpool_receiver* receiver) {
  return receiver != nullptr ? receiver->handle.dropped() : 0;
}

void* pinpool_sender_alloc(pinpool_sender* sender, size_t size, size_t alignment,
                           int64_t timeout_ns) {
  if (sender == nullptr) {
    report_null("sender");
    return nullptr;
  }
  return block_or_null(
      Handles::end(sender->handle).allocate(size, alignment, to_timeout(timeout_ns)));
}

pinpool_status pinpool_send_batch(pinpool_sender* sender, const pinpool_message* messages,
                                  size_t* count, int64_t timeout_ns) {
  PINPOOL_REQUIRE(sender);
  PINPOOL_REQUIRE(count);
  if (*count != 0) PINPOOL_REQUIRE(messages);
  detail::ChannelEnd& end = Handles::end(sender->handle);
  const auto send = [&](std::size_t index, pool::Pace pace, Timeout timeout) {
    const pinpool_message& each = messages[index];
    pool::Outgoing message{.bytes = bytes_at(each.bytes, each.size), .pace = pace};
    return each.reference.generation != 0
               ? end.send_hold(from_c(each.reference), message, timeout)
               : end.send_block(each.block, each.block_size, message, timeout);
  };
  return deliver_count(end.batch(*count, to_timeout(timeout_ns), send), count);
}

pinpool_status pinpool_receive_batch(pinpool_receiver* receiver, pinpool_message* messages,
                                     size_t* count, int64_t timeout_ns) {
  PINPOOL_REQUIRE(receiver);
  PINPOOL_REQUIRE(count);
  if (*count != 0) PINPOOL_REQUIRE(messages);
  detail::ChannelEnd& end = Handles::end(receiver->handle);
  const auto receive_one = [&](std::size_t index, pool::Pace pace, Timeout timeout) {
    pool::Incoming incoming = incoming_for(messages[index], heap::Lifetime::scoped);
    incoming.pace = pace;
    auto received = end.receive(incoming, timeout);
    if (received) complete(messages[index], incoming, end.pool());
    return received;
  };
  return deliver_count(end.batch(*count, to_timeout(timeout_ns), receive_one), count);
}

pinpool_status pinpool_publisher_open(pinpool_pool* pool, const char* topic, const char* options,
                                      pinpool_sender** publisher) {
  return open_end(pool, &Pool::publisher, topic, options, publisher);
}

pinpool_status pinpool_subscriber_open(pinpool_pool* pool, const char* topic, const char* options,
                                       pinpool_receiver** subscriber) {
  return open_end(pool, &Pool::subscriber, topic, options, subscriber);
}

pinpool_endpoint* pinpool_sender_endpoint(pinpool_sender* sender) { return endpoint_of(sender); }

pinpool_endpoint* pinpool_receiver_endpoint(pinpool_receiver* receiver) {
  return endpoint_of(receiver);
}

pinpool_status pinpool_endpoint_descriptor(pinpool_endpoint* endpoint, int* descriptor) {
  return deliver_query(endpoint, &Endpoint::descriptor, descriptor);
}

pinpool_status pinpool_endpoint_peers(pinpool_endpoint* endpoint, size_t* peers) {
  return deliver_query(endpoint, &Endpoint::peers, peers);
}

pinpool_status pinpool_wait_for_any(pinpool_endpoint* const* endpoints, size_t* ready,
                                    size_t* count, int64_t timeout_ns) {
  PINPOOL_REQUIRE(endpoints);
  PINPOOL_REQUIRE(ready);
  PINPOOL_REQUIRE(count);
  const std::span given(endpoints, std::exchange(*count, 0));
  const auto wait = [&] {
    std::vector<Endpoint*> all(given.size());
    std::ranges::transform(given, all.begin(),
                           [](auto* each) { return reinterpret_cast<Endpoint*>(each); });
    return wait_for_any(all, to_timeout(timeout_ns));
  };
  return deliver(core::catching(wait), [&](const std::vector<std::size_t>& positions) {
    std::ranges::copy(positions, ready);
    *count = positions.size();
  });
}

pinpool_status pinpool_pool_remove_channel(pinpool_pool* pool, const char* channel,
                                           size_t* messages) {
  PINPOOL_REQUIRE(pool);
  PINPOOL_REQUIRE(channel);
  return deliver_count(pool->handle.remove_channel(channel), messages);
}

pinpool_status pinpool_pool_discard_stranded_messages(pinpool_pool* pool, size_t* messages) {
  PINPOOL_REQUIRE(pool);
  return deliver_count(pool->handle.discard_stranded_messages(), messages);
}
