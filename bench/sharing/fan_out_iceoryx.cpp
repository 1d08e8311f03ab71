#include <iceoryx_hoofs/log/logmanager.hpp>
#include <iceoryx_posh/popo/untyped_publisher.hpp>
#include <iceoryx_posh/popo/untyped_subscriber.hpp>
#include <iceoryx_posh/runtime/posh_runtime.hpp>

#include "sharing/fan_out.hpp"
#include "sharing/roudi.hpp"

namespace bench {
namespace {

using iox::popo::UntypedPublisher;
using iox::popo::UntypedSubscriber;

iox::capro::ServiceDescription topic() { return {"pinpool", "bench", "frames"}; }

void join_roudi(const iox::RuntimeName_t& name) {
  iox::log::LogManager::GetLogManager().SetDefaultLogLevel(iox::log::LogLevel::kWarn,
                                                           iox::log::LogLevelOutput::kHideLogLevel);
  iox::runtime::PoshRuntime::initRuntime(name);
}

const void* spin_for_frame(UntypedSubscriber& subscriber) {
  for (;;) {
    const auto taken = subscriber.take();
    if (!taken.has_error()) return taken.value();
    if (taken.get_error() != iox::popo::ChunkReceiveResult::NO_CHUNK_AVAILABLE) {
      throw std::runtime_error("iceoryx refused to give a frame");
    }
  }
}

}  // namespace

// No history, no wait set and no listener, so that a publish wakes nobody.
double iceoryx_frames(FanOut shape) {
  const RouDi roudi(shape.frame_size, frame_room);

  const auto open_producer = [&] {
    join_roudi("pinpool-bench-producer");
    return [&, publisher = std::make_unique<UntypedPublisher>(topic())](std::uint64_t number) {
      const auto frame = publisher->loan(static_cast<std::uint32_t>(shape.frame_size));
      if (frame.has_error()) throw std::runtime_error("iceoryx has no chunk to loan");
      write_header(frame.value(), number);
      publisher->publish(frame.value());
    };
  };
  const auto open_consumers = [] {
    join_roudi("pinpool-bench-consumers");
    iox::popo::SubscriberOptions options;
    options.queueCapacity = frame_room;
    std::array<std::unique_ptr<UntypedSubscriber>, consumer_count> subscribers;
    for (auto& each : subscribers) each = std::make_unique<UntypedSubscriber>(topic(), options);
    return [subscribers = std::move(subscribers)](std::uint64_t number) {
      for (const auto& subscriber : subscribers) {
        const void* frame = spin_for_frame(*subscriber);
        check_header(frame, number);
        subscriber->release(frame);
      }
    };
  };
  return time_frames(shape, open_producer, open_consumers);
}

}  // namespace bench
