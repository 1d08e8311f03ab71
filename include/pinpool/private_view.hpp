#pragma once

#include <pinpool/export.h>

#include <cstddef>
#include <memory>
#include <span>

namespace pinpool {

namespace os {
class Mapping;
}

/// A copy-on-write mapping of a part of a pool; see Pool::map_private(). It keeps neither the block
/// nor the membership, so keep a handle of the block for as long as the view is in use.
class PINPOOL_API PrivateView {
 public:
  PrivateView(PrivateView&& other) noexcept;
  PrivateView& operator=(PrivateView&& other) noexcept;
  PrivateView(const PrivateView&) = delete;
  PrivateView& operator=(const PrivateView&) = delete;
  ~PrivateView();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return bytes_; }
  /// Whether a page under that part of bytes() has been written to, and so no longer shows the
  /// pool's. Also true if the kernel will not tell.
  [[nodiscard]] static bool is_written(std::span<const std::byte> part) noexcept;

 private:
  friend class Pool;
  PrivateView(std::unique_ptr<os::Mapping> mapping, std::span<std::byte> bytes) noexcept;

  std::unique_ptr<os::Mapping> mapping_;
  std::span<std::byte> bytes_;
};

}  // namespace pinpool
