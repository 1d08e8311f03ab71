#pragma once

#include <algorithm>
#include <random>

#include "os/memory.hpp"
#include "support/pools.hpp"

namespace test {

/// A sparse file that leaves nothing behind.
class ScratchFile {
 public:
  explicit ScratchFile(std::size_t size)
      : file_(os::create_memory_file("scratch", size, 0).value()) {}

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] std::string path() const { return "/proc/self/fd/" + std::to_string(file_.get()); }

 private:
  os::Descriptor file_;
};

inline Result<Pool> create_window(std::string_view text) {
  PoolOptions options = PoolOptions::parse(text).value();
  options.kind = PoolKind::window;
  return Pool::create(options);
}

inline Pool window_over(std::span<std::byte> range) {
  return Pool::create({.kind = PoolKind::window, .size = range.size(), .address = range.data()})
      .value();
}

inline std::vector<std::byte> noise(std::size_t size, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<std::byte> bytes(size);
  std::ranges::generate(bytes, [&] { return static_cast<std::byte>(random()); });
  return bytes;
}

inline std::vector<std::byte> copied_out(Pool& pool, std::span<const std::byte> range) {
  std::vector<std::byte> bytes(range.size());
  pool.copy_out(bytes, range.data()).value();
  return bytes;
}

}  // namespace test
