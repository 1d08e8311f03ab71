// calloc is left to the next allocator: reading an untouched page of the heap commits it, so a
// sparse array would grow to its full size.
#include "preload/malloc_family.hpp"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {
namespace {

/// A bad alignment is the next allocator's to judge.
void* try_aligned(std::size_t alignment, std::size_t size) noexcept {
  return is_large(size) && std::has_single_bit(alignment) ? try_allocate(size, alignment) : nullptr;
}

// These are out of line, so that the calls for small blocks need no stack frame.

[[gnu::noinline]] void* allocate_large(std::size_t size) noexcept {
  void* const block = try_allocate(size, 0);
  return block != nullptr ? block : next().malloc(size);
}

[[gnu::noinline]] void free_page_aligned(void* block, const void* caller) noexcept {
  if (!try_free(block, caller)) next().free(block);
}

void* move_out_of_heap(void* block, std::size_t old_size, std::size_t size) noexcept {
  void* const moved = size != 0 ? next().malloc(size) : nullptr;
  if (moved == nullptr && size != 0) return size <= old_size ? block : nullptr;
  if (size != 0) std::memcpy(moved, block, std::min(size, old_size));
  (void)try_free(block, nullptr);
  return moved;
}

/// Only a block that crosses the limit moves in. One that was large already is calloc's or was
/// declined, and the next allocator can resize it without touching its pages.
void* move_into_heap(void* block, std::size_t size) noexcept {
  const std::size_t old_size = next().malloc_usable_size(block);
  void* const moved = old_size / 2 < min_size ? try_allocate(size, 0) : nullptr;
  if (moved == nullptr) return next().realloc(block, size);
  std::memcpy(moved, block, std::min(size, old_size));
  next().free(block);
  return moved;
}

}  // namespace

[[gnu::noinline]] void* reallocate(void* block, std::size_t size) noexcept {
  if (block == nullptr) return allocate_large(size);
  if (const auto old_size = size_in_heap(block)) {
    void* const changed = is_large(size) ? try_reallocate(block, size) : nullptr;
    return changed != nullptr ? changed : move_out_of_heap(block, *old_size, size);
  }
  return is_large(size) ? move_into_heap(block, size) : next().realloc(block, size);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved.

PINPOOL_INTERPOSED void* malloc(std::size_t size) noexcept {
  return is_large(size) ? allocate_large(size) : next().malloc(size);
}

PINPOOL_INTERPOSED void free(void* block) noexcept {
  may_be_in_heap(block) ? free_page_aligned(block, __builtin_return_address(0))
                        : next().free(block);
}

PINPOOL_INTERPOSED void* realloc(void* block, std::size_t size) noexcept {
  return is_large(size) || may_be_in_heap(block) ? reallocate(block, size)
                                                 : next().realloc(block, size);
}

PINPOOL_INTERPOSED void* reallocarray(void* block, std::size_t count, std::size_t each) noexcept {
  if (std::size_t size = 0; !__builtin_mul_overflow(count, each, &size))
    return realloc(block, size);
  errno = ENOMEM;
  return nullptr;
}

PINPOOL_INTERPOSED void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  void* const block = try_aligned(alignment, size);
  return block != nullptr ? block : next().aligned_alloc(alignment, size);
}

PINPOOL_INTERPOSED void* memalign(std::size_t alignment, std::size_t size) noexcept {
  void* const block = try_aligned(alignment, size);
  return block != nullptr ? block : next().memalign(alignment, size);
}

PINPOOL_INTERPOSED int posix_memalign(void** result, std::size_t alignment,
                                      std::size_t size) noexcept {
  void* const block = alignment >= sizeof(void*) ? try_aligned(alignment, size) : nullptr;
  if (block == nullptr) return next().posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

PINPOOL_INTERPOSED void* valloc(std::size_t size) noexcept {
  void* const block = try_aligned(static_cast<std::size_t>(::getpagesize()), size);
  return block != nullptr ? block : next().valloc(size);
}

PINPOOL_INTERPOSED std::size_t malloc_usable_size(void* block) noexcept {
  const auto size = size_in_heap(block);
  return size ? *size : next().malloc_usable_size(block);
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace pinpool::preload
