#pragma once

#include <optional>
#include <vector>

#include "pool/state/pool_state.hpp"

namespace pinpool::runtime {

/// What a child of fork gets of one of the process heap's pools: its live blocks, in private
/// memory. A private view of the file would still show the parent's later writes, so the parent
/// copies them before it forks.
class HeapCopy {
 public:
  /// In the parent: copies the touched pages under the pool's live blocks.
  static Result<HeapCopy> of(detail::PoolState& pool);

  // The rest is for the child.

  /// Puts the blocks in their places, and unmaps the rest of the pool's addresses. Allocates
  /// nothing.
  void install(core::Range reserved) noexcept;
  [[nodiscard]] std::optional<std::size_t> size_of(const void* block) const noexcept;
  /// Frees a block for which size_of() gives a size.
  void free(const void* block) noexcept;

 private:
  struct Block {
    std::uintptr_t address;
    std::size_t size;  ///< 0 once it is freed
  };
  /// The whole pages under blocks that lie close together.
  struct Span {
    core::Range pages;
    std::size_t live_blocks;
  };

  void add(core::Range block);
  [[nodiscard]] std::size_t index_of(const void* block) const noexcept;

  // Both are in the order of their addresses.
  std::vector<Block> blocks_;
  std::vector<Span> spans_;
  os::Mapping copies_;  // Of the spans, one after the other, until they are installed.
};

}  // namespace pinpool::runtime
