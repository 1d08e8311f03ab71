#pragma once

#include <vector>

#include "pool/pool_state.hpp"

namespace pinpool::runtime {

/// What a child of fork gets of one of the process heap's pools. A private view of the file would
/// still show the parent's later writes, so the parent copies the blocks before it forks.
class HeapCopy {
 public:
  /// Of the pages of live blocks that have been touched.
  static Result<HeapCopy> of(detail::PoolState& pool);

  /// In the child: puts it in the place of the pool's memory.
  Result<> install(detail::PoolState& pool) noexcept;
  /// In the order of their addresses.
  [[nodiscard]] const std::vector<core::Range>& blocks() const noexcept { return blocks_; }

 private:
  void fill(detail::PoolState& pool) noexcept;

  os::Mapping pages_;
  std::vector<core::Range> blocks_;
};

}  // namespace pinpool::runtime
