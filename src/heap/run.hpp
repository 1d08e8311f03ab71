#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <type_traits>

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

/// The index of a Run.
using RunId = std::uint32_t;
/// Run 0 has no pages. It closes the ring of neighbours.
inline constexpr RunId no_run = 0;

enum class RunKind : std::uint16_t { spare, free, block, slab };

/// The page map has one for a large block's first page and for every page of a slab. It repeats
/// two facts of a slab, since waiting for its Run to learn them made free a fifth slower.
enum class MapEntry : std::uint64_t { none = 0 };

constexpr MapEntry make_entry(RunId run, unsigned size_class = 0,
                              unsigned state_shift = 0) noexcept {
  return MapEntry{std::uint64_t{run} << 32U | size_class << 8U | state_shift};
}
constexpr RunId run_of(MapEntry entry) noexcept {
  return static_cast<RunId>(static_cast<std::uint64_t>(entry) >> 32U);
}
constexpr unsigned class_of(MapEntry entry) noexcept {
  return static_cast<std::uint8_t>(static_cast<std::uint64_t>(entry) >> 8U);
}
constexpr unsigned state_shift_of(MapEntry entry) noexcept {
  return static_cast<std::uint64_t>(entry) % 64;
}

/// The one thread that may allocate from a slab: a serial number above its member's record.
/// Serial 0 is the member itself, while it holds the lock and releases the slab.
enum class Keeper : std::uint64_t { not_a_slab = 0 };

constexpr Keeper make_keeper(Owner owner, std::uint64_t serial) noexcept {
  return Keeper{serial * owner_count + owner};
}
constexpr Owner owner_of(Keeper keeper) noexcept {
  return static_cast<Owner>(static_cast<std::uint64_t>(keeper) % owner_count);
}
/// What a slab without a keeper has instead. It names the slab, so that the exchange which adopts
/// it fails if the Run has come to describe another.
constexpr Keeper nobody_keeping(PageIndex head, unsigned size_class) noexcept {
  return make_keeper(pool_owner, (std::uint64_t{head} + 1) << 8U | size_class);
}

/// Consecutive pages: free, one large block, or a slab of small ones. Runs lie densely in a table
/// of their own, since a record for each page would cost a cache miss at every split.
///
/// No field has two uses: a thread that has just freed the last block of a slab may still write
/// a hint here after the Run has become something else.
struct alignas(64) Run {
  std::atomic<PageIndex> first;
  std::atomic<PageIndex> pages;
  std::atomic<RunKind> kind;

  StateWord state;  ///< of a large block

  // Of a slab.
  std::atomic<std::uint16_t> size_class;
  std::atomic<std::uint16_t> block_size;
  std::atomic<Keeper> keeper;
  std::atomic<std::uint32_t> reciprocal;  ///< 2^32 / block_size, rounded up
  /// A bit for each group of blocks that may have a free one which is not on the keeper's stack.
  std::atomic<std::uint32_t> freed_groups;

  // Under the lock only. All but `right` follow from the rest, and are rebuilt instead of logged.
  std::atomic<RunId> right;  ///< neighbours by address
  std::atomic<RunId> left;
  std::atomic<RunId> previous;  ///< neighbours in a free run's bin, or among the spares
  std::atomic<RunId> next;
};
static_assert(sizeof(Run) == 64);

/// For what the lock orders, or a live block or a kept slab holds still.
template <class T>
T read(const std::atomic<T>& word) noexcept {
  return word.load(std::memory_order_relaxed);
}

template <class T>
void write(std::atomic<T>& word, std::type_identity_t<T> value) noexcept {
  word.store(value, std::memory_order_relaxed);
}

}  // namespace pinpool::heap
