#pragma once

#include <pinpool/export.h>
#include <pinpool/block.hpp>
#include <pinpool/options.hpp>
#include <pinpool/registrar.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

// Memory for communication, from whichever of the process's open pools suits.

namespace pinpool {

// NOLINTBEGIN(readability-redundant-member-init)

/// A hint that is left unset suits every pool. None has a variable.
struct PINPOOL_API Hints {
  /// The name of a pool that is open here.
  std::optional<std::string> pool{};
  /// Default: shared or private. A window or a cuda pool serves only those who ask for its kind.
  std::optional<PoolKind> kind{};
  /// Whether other processes can join the pool.
  std::optional<bool> shareable{};
  std::optional<std::size_t> page_size{};
  std::optional<Numa> numa{};
  /// If no pool with that page size and NUMA policy can serve, takes another. Default: fails.
  std::optional<bool> fallback{};

  static Result<Hints> parse(std::string_view text) noexcept;
  Result<> set(std::string_view key, std::string_view value) noexcept;
};

// NOLINTEND(readability-redundant-member-init)

/// A live block, and the memory in which it lies.
struct BlockInfo {
  std::span<std::byte> bytes;  ///< all its room
  Offset offset{};             ///< of its first byte
  PoolKind kind = PoolKind::shared;
  std::size_t page_size = 0;
  Numa numa;
  std::size_t registrars = 0;  ///< how many are attached to its pool
};

/// A block that every registrar on its pool has pinned, lazy ones too.
PINPOOL_API Result<Block> allocate(std::size_t size, const Hints& hints = {},
                                   std::size_t alignment = 0) noexcept;
/// As Pool::free, for a block of any open pool. `not_found` if the address is in none.
PINPOOL_API Result<> deallocate(void* block) noexcept;
/// The block that has this byte, in any open pool; `not_found` if there is none.
PINPOOL_API Result<BlockInfo> look_up(const void* address) noexcept;
/// As Attachment::piece, for that registrar's attachment to the pool that has this byte.
PINPOOL_API Result<Piece> look_up(const void* address, const Registrar& registrar) noexcept;
/// Whether all these bytes lie within the `max_size` of one open shared pool, so that peers can map
/// them. A "no" costs no more than a "yes".
PINPOOL_API bool is_shared(std::span<const std::byte> bytes) noexcept;

}  // namespace pinpool
