// The process heap, as far as it is safe to use from within malloc. Whatever it declines goes to
// the next allocator.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace pinpool::preload {

/// The least size that the heap serves. None is so large until the library's constructor has run.
inline constinit std::atomic<std::size_t> min_size = SIZE_MAX;

[[gnu::always_inline]] inline bool is_large(std::size_t size) noexcept {
  return size >= min_size.load(std::memory_order_relaxed);
}
/// All blocks of the heap begin on a page, which rules out most others at no cost.
[[gnu::always_inline]] inline bool may_be_in_heap(const void* block) noexcept {
  return reinterpret_cast<std::uintptr_t>(block) % 4096 == 0 && block != nullptr;
}

// None of these changes errno.

/// Null if the heap declines.
void* try_allocate(std::size_t size, std::size_t alignment) noexcept;
/// For a block of the heap. Null, with the block as it was, if the heap declines.
void* try_reallocate(void* block, std::size_t size) noexcept;
/// False if the block is the next allocator's. `caller` is the return address of `free`, or null.
bool try_free(void* block, const void* caller) noexcept;
/// Empty if the block is the next allocator's.
std::optional<std::size_t> size_in_heap(const void* block) noexcept;

/// Whether the program has a range from the heap, which has not come from a parent. The next four
/// calls need such a range.
bool is_shared_memory(std::span<std::byte> range) noexcept;
void zero_pages(std::span<std::byte> pages) noexcept;
/// Notes that the program protects or locks pages.
void expect_page_settings() noexcept;
/// Whether other threads may write to pages during a call.
enum class HasWriters : bool { no, yes };
/// For pages that the program treats in a way that shared ones cannot follow. This ends all
/// sharing.
void make_private(std::span<std::byte> pages, HasWriters has_writers = HasWriters::no) noexcept;
bool has_private_pages() noexcept;
/// For a stack on which a child of clone is to start.
void make_stack_private(const void* top) noexcept;

/// Returns the freed memory that the heap keeps for a moment, and ends the thread that would have.
void end_thread() noexcept;
/// Leaves all later requests to the next allocator.
void stop_serving(const char* cause) noexcept;

}  // namespace pinpool::preload
