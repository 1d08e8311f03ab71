#include "job.hpp"

#include <numeric>
#include <stdexcept>
#include <thread>
#include <vector>

namespace frames {
namespace {

std::span<std::uint64_t> words_of(std::span<std::byte> frame) {
  return {reinterpret_cast<std::uint64_t*>(frame.data()), frame.size() / sizeof(std::uint64_t)};
}

/// The words count up from the frame's number, so any two frames differ in every word.
void draw(std::span<std::byte> frame, std::uint64_t number) {
  const auto words = words_of(frame);
  std::iota(words.begin(), words.end(), number);
}

std::uint64_t verified_number(std::span<std::byte> frame) {
  if (frame.size() != frame_size) throw std::runtime_error("a frame has the wrong size");
  const auto words = words_of(frame);
  const std::uint64_t number = words[0];
  for (std::size_t index = 0; index < words.size(); ++index) {
    if (words[index] != number + index) throw std::runtime_error("a frame is damaged");
  }
  return number;
}

}  // namespace

std::uint64_t produce(const std::string& pool_name, std::span<const Consumer> consumers,
                      const std::atomic<bool>& stop) {
  auto pool = pinpool::Pool::open(pool_name).value();
  std::vector<pinpool::Sender> senders;
  for (const Consumer& each : consumers) {
    senders.push_back(
        pool.sender(each.channel, {.capacity = queue_length, .when_full = each.when_full}).value());
  }

  std::uint64_t count = 0;
  while (!stop) {
    auto block = pool.allocate(frame_size).value();
    draw(block.bytes(), ++count);
    const pinpool::Hold frame = pool.share(std::move(block)).value();
    // Each message gets a hold of its own, and whoever drops the last one frees the frame.
    for (pinpool::Sender& sender : senders) sender.send(frame).value();
  }
  return count;
}

void consume(const std::string& pool_name, const Consumer& consumer, Progress& progress) {
  auto pool = pinpool::Pool::open(pool_name).value();
  auto receiver = pool.receiver(consumer.channel, {.capacity = queue_length}).value();
  for (;;) {
    auto message = receiver.receive();
    if (message.status() == pinpool::Status::peer_gone) return;
    const auto frame = message.value().payload();

    const std::uint64_t number = verified_number(frame);
    if (number <= progress.last_number) throw std::runtime_error("a frame came twice, or late");
    std::this_thread::sleep_for(consumer.delay);
    if (verified_number(frame) != number) throw std::runtime_error("a held frame changed");
    progress.last_number = number;
    ++progress.received;
  }  // Each message drops its hold here.
}

}  // namespace frames
