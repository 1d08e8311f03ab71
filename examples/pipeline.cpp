// A producer fills frames in a shared pool, and a consumer in another process reads them in place.

#include <sys/wait.h>
#include <unistd.h>
#include <pinpool/pinpool.hpp>

#include <algorithm>
#include <iostream>
#include <string>
#include <utility>

using namespace pinpool::literals;
using namespace std::chrono_literals;

namespace {

constexpr int frame_count = 200;
constexpr std::size_t frame_size = 1_MiB;

void produce(const std::string& name) {
  auto pool = pinpool::Pool::open(name, {.timeout = 30s}).value();
  // The capacity bounds the frames in flight, so the pool never runs out.
  auto frames = pool.sender("frames", {.capacity = 8}).value();
  for (int number = 0; number < frame_count; ++number) {
    auto frame = pool.allocate(frame_size).value();
    std::ranges::fill(frame.bytes(), static_cast<std::byte>(number));
    frames.send(std::move(frame)).value();
  }
}

int consume(const std::string& name) {
  auto pool = pinpool::Pool::create({.name = name, .size = 16_MiB}).value();
  auto frames = pool.receiver("frames", {.capacity = 8}).value();
  for (int intact = 0;; ++intact) {
    auto message = frames.receive(30s);
    if (message.status() == pinpool::Status::peer_gone) return intact;
    const auto bytes = message.value().payload();
    if (std::cmp_not_equal(std::ranges::count(bytes, static_cast<std::byte>(intact)), frame_size)) {
      return intact;
    }
  }  // Each message frees its frame here.
}

}  // namespace

int main() try {
  const std::string name = "pipeline-" + std::to_string(getpid());
  if (fork() == 0) {
    produce(name);
    return 0;
  }
  const int intact = consume(name);
  wait(nullptr);
  std::cout << intact << " of " << frame_count << " frames arrived intact\n";
  return intact == frame_count ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
