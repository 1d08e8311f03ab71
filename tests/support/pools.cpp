#include "support/pools.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>

namespace test {
namespace {

std::byte stamp_at(std::size_t place, std::uint64_t seed) {
  return static_cast<std::byte>((seed + place) * 0x9e3779b97f4a7c15 >> 56U);
}

std::size_t next_stamped(std::size_t place) { return place + (place < 256 ? 1 : 1024); }

}  // namespace

testing::AssertionResult judge(const Error* error, Status status, std::string_view cause) {
  if (error == nullptr) return testing::AssertionResult(status == Status::ok) << "it succeeded";
  return testing::AssertionResult(error->status() == status &&
                                  error->message().find(cause) != std::string_view::npos)
         << "status " << static_cast<int>(error->status()) << ": " << error->message();
}

std::string unique_name() {
  static std::atomic<unsigned> count = 0;
  return "test-" + std::to_string(::getpid()) + "-" + std::to_string(++count);
}

Pool make_pool(std::size_t size) { return Pool::create({.size = size}).value(); }

Pool join(Pool& pool, const OpenOptions& options) {
  const int descriptor = pool.export_descriptor().value();
  auto member = Pool::open_descriptor(descriptor, options);
  ::close(descriptor);
  return std::move(member).value();
}

void* allocate(Pool& pool, std::size_t size, std::size_t alignment) {
  return pool.allocate(size, alignment).value().release();
}

std::vector<void*> fill_with(Pool& pool, std::size_t size) {
  std::vector<void*> blocks;
  for (;;) {
    auto block = pool.allocate(size);
    if (block.status() == Status::out_of_memory) return blocks;
    blocks.push_back(block.value().release());
  }
}

void free_all(Pool& pool, const std::vector<void*>& blocks) {
  for (void* block : blocks) pool.free(block).value();
}

testing::AssertionResult is_all_free(Pool& pool) {
  if (auto sound = is_ok(pool.check()); !sound) return sound;
  const std::size_t size = pool.size();
  if (auto whole = is_ok(pool.allocate(size)); !whole) return whole;
  return testing::AssertionResult(pool.size() == size) << "the pool had to grow";
}

void stamp(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t place = 0; place < bytes.size(); place = next_stamped(place)) {
    bytes[place] = stamp_at(place, seed);
  }
}

bool has_stamp(std::span<const std::byte> bytes, std::uint64_t seed) {
  for (std::size_t place = 0; place < bytes.size(); place = next_stamped(place)) {
    if (bytes[place] != stamp_at(place, seed)) return false;
  }
  return true;
}

void signal_at(core::CrashPoint point, int signal, unsigned nth) {
  static core::CrashPoint wanted;
  static int to_send;
  static std::atomic<unsigned> remaining;
  wanted = point;
  to_send = signal;
  remaining = nth;
  core::crash_hook = [](core::CrashPoint reached) {
    if (reached != wanted || --remaining != 0) return;
    if (to_send == SIGKILL) die();
    (void)::raise(to_send);
  };
}

bool is_readable(int descriptor, Timeout timeout) {
  pollfd request{.fd = descriptor, .events = POLLIN, .revents = 0};
  return ::poll(&request, 1, static_cast<int>(timeout / 1ms)) == 1;
}

std::size_t read_field(const std::string& file, std::string_view key) {
  std::ifstream words(file);
  for (std::string word; words >> word;) {
    if (std::size_t number = 0; word == key && words >> number) return number;
  }
  throw std::runtime_error(file + " has no " + std::string(key));
}

std::size_t count_descriptors() {
  const std::filesystem::directory_iterator entries("/proc/self/fd");
  return static_cast<std::size_t>(std::distance(entries, {}));
}

std::size_t resident_pages(const std::byte* start, std::size_t size) {
  std::vector<unsigned char> pages(size / static_cast<std::size_t>(::getpagesize()));
  if (::mincore(const_cast<std::byte*>(start), size, pages.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "mincore");
  }
  return static_cast<std::size_t>(
      std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; }));
}

}  // namespace test
