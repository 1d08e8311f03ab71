#pragma once

#include <pinpool/export.h>
#include <pinpool/block.hpp>
#include <pinpool/cache.hpp>
#include <pinpool/registrar.hpp>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

namespace pinpool {

namespace detail {
class AttachmentState;
}
class Pool;

// NOLINTBEGIN(readability-redundant-member-init)

/// Neither option has a variable.
struct PINPOOL_API AttachOptions {
  /// Pins each piece when its keys are first asked for. Default: all at once.
  std::optional<bool> lazy{};
  /// For the calls that name no ordering. Default: false.
  std::optional<bool> relaxed_ordering{};

  static Result<AttachOptions> parse(std::string_view text) noexcept;
  Result<> set(std::string_view key, std::string_view value) noexcept;
};

// NOLINTEND(readability-redundant-member-init)

/// A block with its keys.
struct PinnedBlock {
  PinnedBlock() noexcept = default;
  PinnedBlock(Block bytes, const Piece& first, Registration its_own) noexcept
      : block(std::move(bytes)), piece(first), own(std::move(its_own)) {}
  PinnedBlock(PinnedBlock&& other) noexcept = default;
  PinnedBlock& operator=(PinnedBlock&& other) noexcept {
    own = std::move(other.own);
    piece = other.piece;
    block = std::move(other.block);
    return *this;
  }
  PinnedBlock(const PinnedBlock&) = delete;
  PinnedBlock& operator=(const PinnedBlock&) = delete;
  ~PinnedBlock() = default;

  Block block;
  /// The piece in which it starts. Unless the block is larger than piece_size, all of it lies
  /// there.
  Piece piece;
  /// With Flags::bypass, the block's own registration. It ends before the block is freed.
  Registration own;
};

/// A registrar on a pool; see Pool::attach. Destroying it unpins the pool, which it keeps open
/// until then. All calls are thread-safe. In a child of fork it starts with no pieces.
class PINPOOL_API Attachment {
 public:
  Attachment(Attachment&& other) noexcept;
  Attachment& operator=(Attachment&& other) noexcept;
  Attachment(const Attachment&) = delete;
  Attachment& operator=(const Attachment&) = delete;
  ~Attachment();

  /// As Pool::allocate, and pins the block's pieces if they are not pinned yet. With
  /// Flags::bypass the block has whole pages, and keys that open nothing else.
  Result<PinnedBlock> allocate(std::size_t size, std::size_t alignment = 0,
                               Flags flags = Flags::none) noexcept;
  /// The same, but waits up to `timeout` for others to make room, and then gives `timed_out`. The
  /// timeout does not cut a pin short. The wait is a cancellation point.
  Result<PinnedBlock> allocate(std::size_t size, TimeLimit timeout, std::size_t alignment = 0,
                               Flags flags = Flags::none);
  /// The block may move. On failure it and its keys are as they were.
  Result<> reallocate(PinnedBlock& pinned, std::size_t size, Flags flags = Flags::none) noexcept;

  /// The piece under any address of the pool. Pins it if it is not pinned yet. Every byte of a live
  /// block of up to piece_size gives the same piece each time, which has the whole block. Its keys
  /// last as long as the attachment, or until a checkpoint.
  Result<Piece> piece(const void* address, Flags flags = Flags::none) noexcept;
  /// The pieces that are pinned, by address. Unless it is lazy, first pins what the pool has
  /// gained. Of those with the same base and ordering, each has all of the one before, and more.
  Result<std::vector<Piece>> pieces() noexcept;

 private:
  friend class Pool;
  explicit Attachment(std::unique_ptr<detail::AttachmentState> state) noexcept;

  std::unique_ptr<detail::AttachmentState> state_;
};

}  // namespace pinpool
