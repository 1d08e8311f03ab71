#include "sharing/fan_out.hpp"

#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include "harness/table.hpp"

namespace bench {
namespace {

using namespace pinpool::literals;
using namespace std::chrono_literals;

double pinpool_frames(FanOut shape) {
  const std::string name = "bench-frames-" + std::to_string(::getpid());
  auto pool = pinpool::Pool::create({.name = name, .size = 64_MiB}).value();
  const pinpool::ChannelOptions options{.capacity = frame_room, .spin = 1s};

  const auto open_producer = [&] {
    std::vector<pinpool::Sender> senders;
    senders.reserve(consumer_count);
    for (std::size_t index = 0; index < consumer_count; ++index) {
      senders.push_back(pool.sender(std::to_string(index), options).value());
    }
    return [&, senders = std::move(senders)](std::uint64_t number) mutable {
      auto block = pool.allocate(shape.frame_size).value();
      write_header(block.data(), number);
      const pinpool::Hold frame = pool.share(std::move(block)).value();
      for (pinpool::Sender& sender : senders) sender.send(frame).value();
    };
  };
  const auto open_consumers = [&] {
    std::vector<pinpool::Receiver> receivers;
    receivers.reserve(consumer_count);
    for (std::size_t index = 0; index < consumer_count; ++index) {
      // Each opening is a member of its own, which its receiver keeps open.
      auto member = pinpool::Pool::open(name).value();
      receivers.push_back(member.receiver(std::to_string(index), options).value());
    }
    return [receivers = std::move(receivers)](std::uint64_t number) mutable {
      for (pinpool::Receiver& receiver : receivers) {
        auto message = receiver.receive();
        check_header(message.value().hold().data(), number);
      }
    };
  };
  return time_frames(shape, open_producer, open_consumers);
}

Row row(std::string key, const std::string& work, FanOut shape) {
  return {.key = std::move(key),
          .work = "a frame to 3 consumers, " + work,
          .unit = "ns",
          .pinpool = [=] { return pinpool_frames(shape); },
          .peer_name = "iceoryx",
          .peer = [=] { return iceoryx_frames(shape); },
          .target = 1};
}

}  // namespace

std::vector<Row> fan_out_rows() {
  constexpr std::uint64_t stream = frame_room / 2;
  return {row("frame_stream_4k", "4 KiB, streaming", {4_KiB, stream}),
          row("frame_stream_1m", "1 MiB, streaming", {1_MiB, stream}),
          row("frame_latency_4k", "4 KiB, one at a time", {4_KiB, 1}),
          row("frame_latency_1m", "1 MiB, one at a time", {1_MiB, 1})};
}

}  // namespace bench
