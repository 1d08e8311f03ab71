#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/bits.hpp"
#include "heap/journal.hpp"
#include "heap/member_lock.hpp"
#include "heap/page.hpp"
#include "heap/size_classes.hpp"

// A heap's bookkeeping, as it lies in shared memory. It holds no addresses, and all zeroes is a
// valid start. Any change here needs a new pool::layout_version.

namespace pinpool::heap {

/// Fixed when the heap is made. All sizes are multiples of `granule`.
struct Geometry {
  std::uint64_t max_size;
  std::uint64_t piece_size;  ///< a power of two
  std::uint64_t granule;     ///< the payload's real page size: the unit of commit and trim
  std::uint64_t use_slabs;   ///< 0 or 1
};

/// Free runs are binned by length: exactly below 128 pages, then in 64 steps per doubling.
inline constexpr unsigned bin_words = 27;
inline constexpr unsigned bin_count = bin_words * core::word_bits;

struct Header {
  /// Only grows. Changed under both locks.
  alignas(core::cache_line) std::atomic<PageIndex> size_pages;
  /// Whether any granule has ever been marked absent.
  std::atomic<bool> trimmed;

  /// Guards growth, trimming, recommitting and the setting of pins. Taken before run_lock.
  alignas(core::cache_line) MemberLock commit_lock;

  /// Guards the fields below up to `tidying`, every page's tag and links, and committed_chunks.
  alignas(core::cache_line) MemberLock run_lock;
  std::atomic<PageIndex> in_use_pages;
  std::atomic<PageIndex> high_water_pages;
  std::atomic<std::uint64_t> occupied_bin_words;
  alignas(core::cache_line) Journal journal;
  std::array<std::atomic<std::uint64_t>, bin_words> occupied_bins;
  std::array<std::atomic<PageIndex>, bin_count> bins;  ///< valid where the bit above is set

  /// For each owner, how many of its threads are clearing a summary bit of a page set.
  std::array<std::atomic<std::uint32_t>, owner_count> tidying;
};

inline constexpr PageIndex region_pages = 512;

/// Two bits for each owner about 2 MiB of the heap.
struct Region {
  /// Set before the owner changes, keeps or owns anything that starts here, so that the sweep
  /// after its death can skip the rest.
  std::array<core::AtomicWord, owner_count / core::word_bits> visitors;
  std::array<core::AtomicWord, owner_count / core::word_bits> pinners;
};

/// One set of pages for each slab class, and one more; see PageSets.
inline constexpr unsigned unused_set = slab_class_count;
inline constexpr unsigned set_stride = slab_class_count + 8;
inline constexpr unsigned max_set_levels = 6;

/// State words lie in three areas with 256, 32 and 4 words for each page. A slab uses the sparsest
/// that has room for its blocks, so no allocator is needed for them and few pages are touched.
inline constexpr std::array<unsigned, 3> state_area_shifts{8, 5, 2};
constexpr unsigned state_area_for(std::size_t block_size) noexcept {
  return (block_size >= 128 ? 1U : 0U) + (block_size >= 1024 ? 1U : 0U);
}
/// The areas are committed in chunks of this size, when a slab first needs one.
inline constexpr std::size_t state_chunk_size = 256 << 10;

/// Where everything is in this process's mapping of the bookkeeping.
class Tables {
 public:
  /// `memory` is page-aligned and has size_for(geometry) bytes.
  Tables(std::byte* memory, const Geometry& shape) noexcept;
  static std::size_t size_for(const Geometry& geometry) noexcept;

  /// What must be committed for the heap to grow from one size to another, state words apart.
  [[nodiscard]] std::vector<std::span<std::byte>> growth(PageIndex from, PageIndex to) const;

  [[nodiscard]] PageIndex size_pages() const noexcept {
    return header->size_pages.load(std::memory_order_acquire);
  }
  [[nodiscard]] StateWord* states_of(PageIndex slab, std::size_t block_size) const noexcept {
    const unsigned area = state_area_for(block_size);
    return state_areas[area] + (std::size_t{slab} << state_area_shifts[area]);
  }
  [[nodiscard]] core::SharedBits visitors(PageIndex page) const noexcept {
    return core::SharedBits(regions[page / region_pages].visitors.data());
  }
  [[nodiscard]] core::SharedBits pinners(PageIndex page) const noexcept {
    return core::SharedBits(regions[page / region_pages].pinners.data());
  }
  [[nodiscard]] core::SharedBits absent() const noexcept {
    return core::SharedBits(absent_granules);
  }
  /// Whether any of the pages has been trimmed and not committed since.
  [[nodiscard]] bool any_absent(PageIndex first, PageIndex count) const noexcept {
    return header->trimmed.load() &&
           absent().any(bytes_of(first) / geometry.granule,
                        core::divide_up(bytes_of(first + count), geometry.granule));
  }

  Geometry geometry;
  Header* header = nullptr;
  core::AtomicWord* committed_chunks = nullptr;
  Page* pages = nullptr;
  Region* regions = nullptr;
  core::AtomicWord* absent_granules = nullptr;
  unsigned set_level_count = 0;
  std::array<core::AtomicWord*, max_set_levels> set_levels{};
  std::array<StateWord*, state_area_shifts.size()> state_areas{};
  std::span<std::byte> all_state_areas;
};

}  // namespace pinpool::heap
