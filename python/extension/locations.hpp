#pragma once

#include <optional>

#include "blocks.hpp"

namespace pinpool::python {

/// Where a range of addresses lies in a pool.
struct Location {
  HeldBlock* block;
  std::size_t offset;
  /// The addresses are those of a copy-on-write view, so whoever gets the block must not write.
  bool is_private;
};

/// Empty unless all of the range shows one block's bytes. Pages of a copy-on-write view that have
/// been written to no longer do.
std::optional<Location> locate(std::uintptr_t first, std::uintptr_t end);

}  // namespace pinpool::python
