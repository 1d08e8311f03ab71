// The calls beyond malloc's own family that take one of its blocks: C23's sized frees, and
// jemalloc's, which libraries such as BoringSSL and Folly use wherever they find them.

#include <algorithm>
#include <cstring>

#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {

// NOLINTBEGIN(misc-use-internal-linkage)

// A size and flags only spare the allocator a lookup.

PINPOOL_INTERPOSED void free_sized(void* block, std::size_t /*size*/) noexcept { std::free(block); }

PINPOOL_INTERPOSED void free_aligned_sized(void* block, std::size_t /*alignment*/,
                                           std::size_t /*size*/) noexcept {
  std::free(block);
}

// jemalloc's own allocations may lie in arenas and caches that only their flags name.
// Without jemalloc as the next allocator, malloc serves all of them, since a plug-in that brings
// its own jemalloc gets these functions too.

PINPOOL_INTERPOSED std::size_t nallocx(std::size_t size, int flags) noexcept {
  return next_optional().nallocx != nullptr ? next_optional().nallocx(size, flags) : size;
}

PINPOOL_INTERPOSED void* mallocx(std::size_t size, int flags) noexcept {
  if (next_optional().mallocx != nullptr) return next_optional().mallocx(size, flags);
  constexpr unsigned alignment_bits = 0x3f;
  constexpr unsigned zeroes = 0x40;
  const auto wishes = static_cast<unsigned>(flags);
  void* const block =
      ::memalign(std::size_t{1} << (wishes & alignment_bits), std::max(size, nallocx(size, flags)));
  if (block != nullptr && (wishes & zeroes) != 0)
    std::memset(block, 0, ::malloc_usable_size(block));
  return block;
}

PINPOOL_INTERPOSED void dallocx(void* block, int flags) noexcept {
  if (next_optional().dallocx == nullptr || size_in_heap(block)) return std::free(block);
  next_optional().dallocx(block, flags);
}

PINPOOL_INTERPOSED void sdallocx(void* block, std::size_t size, int flags) noexcept {
  if (next_optional().sdallocx == nullptr || size_in_heap(block)) return std::free(block);
  next_optional().sdallocx(block, size, flags);
}

PINPOOL_INTERPOSED std::size_t sallocx(void* block, int flags) noexcept {
  if (next_optional().sallocx == nullptr || size_in_heap(block)) return ::malloc_usable_size(block);
  return next_optional().sallocx(block, flags);
}

/// A block of the heap keeps its size, which the caller must be ready for.
PINPOOL_INTERPOSED std::size_t xallocx(void* block, std::size_t size, std::size_t extra,
                                       int flags) noexcept {
  if (next_optional().xallocx == nullptr || size_in_heap(block)) return ::malloc_usable_size(block);
  return next_optional().xallocx(block, size, extra, flags);
}

/// A block of the heap moves to jemalloc, which knows what the flags ask for.
PINPOOL_INTERPOSED void* rallocx(void* block, std::size_t size, int flags) noexcept {
  if (next_optional().rallocx != nullptr && !size_in_heap(block))
    return next_optional().rallocx(block, size, flags);
  void* const moved = mallocx(size, flags);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, std::min(size, ::malloc_usable_size(block)));
  std::free(block);
  return moved;
}

// NOLINTEND(misc-use-internal-linkage)

}  // namespace pinpool::preload
