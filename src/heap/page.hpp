#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "heap/block_state.hpp"

namespace pinpool::heap {

/// The heap's own page, whatever the system's is.
inline constexpr unsigned page_shift = 12;
inline constexpr std::size_t page_size = std::size_t{1} << page_shift;

using PageIndex = std::uint32_t;
inline constexpr PageIndex no_page = std::numeric_limits<PageIndex>::max();
inline constexpr std::size_t max_heap_size = std::size_t{8} << 40U;

constexpr std::uint64_t bytes_of(PageIndex pages) noexcept {
  return std::uint64_t{pages} << page_shift;
}
constexpr PageIndex page_at(std::uint64_t offset) noexcept {
  return static_cast<PageIndex>(offset >> page_shift);
}
constexpr PageIndex pages_for(std::size_t bytes) noexcept { return page_at(bytes + page_size - 1); }

enum class PageKind : std::uint8_t {
  interior,   ///< inside a run, free or not
  free_head,  ///< the first page of a free run
  free_tail,  ///< the last page of a free run of two or more
  run,        ///< the first page of one large block
  slab,       ///< any page of a slab of small blocks
};

/// What a page is, in one word, so that it can be read without the lock.
enum class Tag : std::uint64_t { interior = 0 };

constexpr Tag make_tag(PageKind kind, PageIndex pages, unsigned size_class = 0,
                       PageIndex distance = 0) noexcept {
  return Tag{std::uint64_t{pages} << 32U | static_cast<unsigned>(kind) << 16U | size_class << 8U |
             distance};
}
/// From a slab's first page; 0 for every other kind.
constexpr PageIndex distance_of(Tag tag) noexcept { return static_cast<std::uint8_t>(tag); }
constexpr unsigned class_of(Tag tag) noexcept {
  return static_cast<std::uint8_t>(static_cast<std::uint64_t>(tag) >> 8U);
}
constexpr PageKind kind_of(Tag tag) noexcept {
  return PageKind{static_cast<std::uint8_t>(static_cast<std::uint64_t>(tag) >> 16U)};
}
/// The length of the whole run or slab.
constexpr PageIndex pages_of(Tag tag) noexcept {
  return static_cast<PageIndex>(static_cast<std::uint64_t>(tag) >> 32U);
}
constexpr bool is_slab_head(Tag tag) noexcept {
  return kind_of(tag) == PageKind::slab && distance_of(tag) == 0;
}

/// The one thread that may allocate from a slab: a serial number above its member's record.
/// Serial 0 is the member itself, while it holds the lock and releases the slab.
enum class Keeper : std::uint64_t { not_a_slab = 0, nobody = owner_count };

constexpr Keeper make_keeper(Owner owner, std::uint64_t serial) noexcept {
  return Keeper{serial * owner_count + owner};
}
constexpr Owner owner_of(Keeper keeper) noexcept {
  return static_cast<Owner>(static_cast<std::uint64_t>(keeper) % owner_count);
}

/// One for each page. No field has two uses, since a thread that has just freed the last block of
/// a slab may still write a hint here after the pages have become something else.
struct alignas(32) Page {
  std::atomic<Tag> tag;

  // At a slab's first page.
  std::atomic<Keeper> keeper;
  /// A bit for each group of blocks that may have a free one which is not on the keeper's stack.
  std::atomic<std::uint32_t> freed_groups;
  std::atomic<std::uint16_t> block_size;

  // At a run's first page.
  StateWord state;

  // At a free run's first page: its neighbours in its bin.
  std::atomic<PageIndex> previous;
  std::atomic<PageIndex> next;
};
static_assert(sizeof(Page) == 32);

}  // namespace pinpool::heap
