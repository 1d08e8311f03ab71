#pragma once

#include <pinpool/export.h>
#include <pinpool/result.hpp>
#include <pinpool/units.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

namespace pinpool {

namespace detail {
struct Handles;
}

/// Names one shared block, in plain bytes, without keeping it. Once the block has gone, it names
/// nothing, whatever comes to lie at that offset.
struct Reference {
  Offset offset{};
  std::uint64_t generation = 0;  ///< never 0 for a block

  bool operator==(const Reference&) const = default;
};

/// A hold in plain bytes, to send by any way. It outlives its issuer, and can be redeemed once.
struct Ticket {
  Reference block;
  std::uint64_t serial = 0;
};

/// A name under which the pool itself holds a shared block.
struct Root {
  std::string name;
  Reference block;
  std::size_t size = 0;
};

/// Keeps a shared block alive; the last hold to go frees it. The pool does not order its holders'
/// reads and writes. A handle that outlives its pool, or that a child of fork inherited, keeps and
/// drops nothing.
class PINPOOL_API Hold {
 public:
  Hold() noexcept = default;
  Hold(Hold&& other) noexcept { swap(other); }
  Hold& operator=(Hold&& other) noexcept {
    Hold(std::move(other)).swap(*this);
    return *this;
  }
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() {
    if (data_ != nullptr) drop();
  }

  explicit operator bool() const noexcept { return data_ != nullptr; }
  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  /// The size that the block had when it was shared.
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data_, size_}; }
  /// Pool::hold() takes another hold by it.
  [[nodiscard]] Reference reference() const noexcept { return reference_; }

  /// Gives up the handle and keeps the hold, for Pool::drop().
  [[nodiscard]] Reference release() noexcept {
    data_ = nullptr;
    size_ = 0;
    return std::exchange(reference_, {});
  }

 private:
  friend struct detail::Handles;
  Hold(std::span<std::byte> bytes, Reference reference, std::uint64_t pool) noexcept
      : data_(bytes.data()), size_(bytes.size()), reference_(reference), pool_(pool) {}
  void swap(Hold& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    std::swap(reference_, other.reference_);
    std::swap(pool_, other.pool_);
  }
  void drop() noexcept;

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
  Reference reference_;
  std::uint64_t pool_ = 0;
};

}  // namespace pinpool
