#pragma once

#include <algorithm>
#include <span>

#include "heap/tables.hpp"

namespace pinpool::heap {

/// A copy of a slab's shape. The slab may be released while a copy is in use, unless the user keeps
/// it, holds the lock or has a live block in it; reading through the copy stays safe.
struct Slab {
  PageIndex head = no_page;
  PageIndex pages = 0;
  unsigned size_class = 0;
  unsigned block_size = 0;
  unsigned capacity = 0;
  StateWord* states = nullptr;

  /// `tag` is that of any of its pages.
  static Slab at(const Tables& tables, PageIndex head, Tag tag) noexcept {
    // A racing bad free may find a page that has never been a slab's head.
    const unsigned block_size = std::max<unsigned>(
        tables.pages[head].block_size.load(std::memory_order_relaxed), min_alignment);
    return {.head = head,
            .pages = pages_of(tag),
            .size_class = class_of(tag),
            .block_size = block_size,
            .capacity = blocks_in(pages_of(tag), block_size),
            .states = tables.states_of(head, block_size)};
  }
  static Slab at(const Tables& tables, PageIndex head) noexcept {
    return at(tables, head, tables.pages[head].tag.load(std::memory_order_acquire));
  }

  [[nodiscard]] std::uint64_t offset_of(unsigned block) const noexcept {
    return bytes_of(head) + std::uint64_t{block} * block_size;
  }
  [[nodiscard]] std::span<StateWord> words() const noexcept { return {states, capacity}; }
  [[nodiscard]] std::span<StateWord> group(unsigned number) const noexcept {
    const unsigned first = number * blocks_per_group;
    return {states + first, std::min(blocks_per_group, capacity - first)};
  }
  /// The bits of freed_groups that mean something here.
  [[nodiscard]] std::uint32_t group_mask() const noexcept {
    return static_cast<std::uint32_t>(
        core::bit_in_word(core::divide_up(capacity, blocks_per_group)) - 1);
  }
};

inline bool all_free(std::span<const StateWord> words) noexcept {
  return std::ranges::all_of(words,
                             [](const StateWord& word) { return word.load() == BlockState::free; });
}

/// Where a block's state word is.
struct Place {
  StateWord* state = nullptr;  ///< null if no block can start at the offset
  PageIndex head = no_page;
  unsigned index = 0;
  std::size_t size = 0;
  Slab slab;  ///< has no pages if the block is a run

  explicit operator bool() const noexcept { return state != nullptr; }
  [[nodiscard]] bool is_run() const noexcept { return slab.pages == 0; }
  [[nodiscard]] std::uint64_t offset() const noexcept { return bytes_of(head) + index * size; }
};

/// Takes no lock. The answer holds for as long as the block is live.
inline Place locate(const Tables& tables, std::uint64_t offset) noexcept {
  if (offset >= bytes_of(tables.size_pages())) return {};
  const PageIndex page = page_at(offset);
  const Tag tag = tables.pages[page].tag.load(std::memory_order_acquire);
  if (kind_of(tag) == PageKind::run && offset == bytes_of(page)) {
    return {.state = &tables.pages[page].state,
            .head = page,
            .size = bytes_of(pages_of(tag)),
            .slab = {}};
  }
  if (kind_of(tag) != PageKind::slab) return {};
  const Slab slab = Slab::at(tables, page - distance_of(tag), tag);
  const auto within = static_cast<unsigned>(offset - bytes_of(slab.head));
  const unsigned index = within / slab.block_size;
  if (within % slab.block_size != 0 || index >= slab.capacity) return {};
  return {.state = slab.states + index,
          .head = slab.head,
          .index = index,
          .size = slab.block_size,
          .slab = slab};
}

}  // namespace pinpool::heap
