#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace pinpool::core {

/// XXH3 with 64 bits, as `xxhsum -H3` prints it.
class Checksum {
 public:
  Checksum();
  Checksum(const Checksum&) = delete;
  Checksum& operator=(const Checksum&) = delete;
  ~Checksum();

  static std::uint64_t of(std::span<const std::byte> bytes, std::uint64_t seed = 0) noexcept;

  void add(std::span<const std::byte> bytes) noexcept;
  [[nodiscard]] std::uint64_t value() const noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace pinpool::core
