#pragma once

#include <cstddef>

namespace soak {

/// What a process has of the things that the library could leak.
struct Footprint {
  static Footprint measure();
  /// Waits for the library's threads to close what is left of the dead, and fails if it stays.
  static Footprint settle_near(const Footprint& first);

  std::size_t descriptors = 0;
  std::size_t mappings = 0;
};

}  // namespace soak
