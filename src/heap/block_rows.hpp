#pragma once

#include <bit>
#include <cstdint>
#include <functional>
#include <span>

#include "heap/tables.hpp"

namespace pinpool::heap {

/// Up to 64 blocks of one size. Bit i of `live` stands for the block at `offset + i * size`, and
/// bit 0 is set.
struct BlockRow {
  [[nodiscard]] std::uint64_t end() const noexcept {
    return offset + static_cast<unsigned>(std::bit_width(live)) * size;
  }

  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t live = 0;
};

/// Is given a row, and states among which are those of all its blocks.
using RowAction = std::function<void(const BlockRow&, std::span<const BlockState>)>;

/// Meets the live blocks in the order of their offsets. It takes no lock and writes nothing. Rows
/// may be wrong if the heap changes meanwhile, but not for a change that stands still half done.
void for_each_live_row(const Tables& tables, const RowAction& action);

}  // namespace pinpool::heap
