#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <random>

namespace soak {

class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t next() { return engine_(); }
  std::size_t below(std::size_t limit) { return next() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// From 8 bytes to `most`, a power of two, with small sizes the likelier.
  std::size_t size(std::size_t most) { return 8 + below(std::max(most >> below(12), 16UL) - 7); }

 private:
  std::mt19937_64 engine_;
};

}  // namespace soak
