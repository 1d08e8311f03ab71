#pragma once

#include <pinpool/export.h>
#include <pinpool/result.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

namespace pinpool {

namespace detail {
struct Handles;
}

/// Owns one block of a pool, and frees it. Its bytes can be used while the pool is open here.
/// A handle that outlives that, or that a child of fork inherited, frees nothing. If the process
/// dies, the survivors free the block when they need room, unless it has asked for an offset.
class PINPOOL_API Block {
 public:
  Block() noexcept = default;
  Block(Block&& other) noexcept { swap(other); }
  Block& operator=(Block&& other) noexcept {
    Block(std::move(other)).swap(*this);
    return *this;
  }
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() {
    if (data_ != nullptr) free();
  }

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  /// The size that was asked for, or sent. Pool::block_size() tells the room behind it.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data_, size_}; }

  /// Lowers size(), as after a short read. The block keeps its place and its room.
  void truncate(std::size_t size) noexcept { size_ = std::min(size_, size); }
  /// As Pool::reallocate: the block may move. On failure it is as it was.
  Result<> resize(std::size_t size) noexcept;
  /// Gives up the handle without freeing the block, which then outlasts this member.
  [[nodiscard]] void* release() noexcept;

 private:
  friend struct detail::Handles;
  Block(void* data, std::size_t size, std::uint64_t pool) noexcept
      : data_(static_cast<std::byte*>(data)), size_(size), pool_(pool) {}
  void swap(Block& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(pool_, other.pool_);
  }
  void free() noexcept;

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  std::uint64_t pool_ = 0;
};

}  // namespace pinpool
