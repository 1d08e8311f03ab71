#include "heap/tables.hpp"

namespace pinpool::heap {
namespace {

using core::divide_up;
using core::word_bits;

/// The offsets of the tables, which follow from the geometry alone.
class Layout {
 public:
  /// A table with an entry of `entry_size` bytes for every `pages_per_entry` pages.
  struct Table {
    std::size_t offset = 0;
    std::size_t entry_size = 0;
    std::uint64_t pages_per_entry = 1;

    [[nodiscard]] std::size_t size_at(PageIndex pages) const noexcept {
      return divide_up(std::uint64_t{pages}, pages_per_entry) * entry_size;
    }
  };

  explicit Layout(const Geometry& geometry) noexcept : max_pages_(page_at(geometry.max_size)) {
    pages = add(sizeof(Page), 1);
    regions = add(sizeof(Region), region_pages);
    absent_granules = add(sizeof(core::AtomicWord), page_at(geometry.granule) * word_bits);
    for (std::uint64_t covered = word_bits;; covered *= word_bits) {
      set_levels.at(set_level_count++) = add(set_stride * sizeof(core::AtomicWord), covered);
      if (covered >= max_pages_) break;
    }
    for (std::size_t area = 0; area < state_areas.size(); ++area) {
      state_areas.at(area) = add(sizeof(StateWord) << state_area_shifts.at(area), 1);
    }
    state_areas_size = size - state_areas[0].offset;
    const std::size_t chunk_words = divide_up(state_areas_size, state_chunk_size * word_bits);
    committed_chunks = add(chunk_words * sizeof(core::AtomicWord), max_pages_);
  }

  std::size_t size = core::round_up(sizeof(Header), page_size);
  Table pages;
  Table regions;
  Table absent_granules;
  Table committed_chunks;
  unsigned set_level_count = 0;
  std::array<Table, max_set_levels> set_levels;
  std::array<Table, state_area_shifts.size()> state_areas;
  std::size_t state_areas_size = 0;

 private:
  Table add(std::size_t entry_size, std::uint64_t pages_per_entry) noexcept {
    const Table table{size, entry_size, pages_per_entry};
    size += core::round_up(table.size_at(max_pages_), page_size);
    return table;
  }

  PageIndex max_pages_;
};

}  // namespace

Tables::Tables(std::byte* memory, const Geometry& shape) noexcept
    : geometry(shape), header(reinterpret_cast<Header*>(memory)) {
  const Layout layout(geometry);
  const auto place = [memory]<class T>(T*& pointer, const Layout::Table& table) {
    pointer = reinterpret_cast<T*>(memory + table.offset);
  };
  place(pages, layout.pages);
  place(regions, layout.regions);
  place(absent_granules, layout.absent_granules);
  place(committed_chunks, layout.committed_chunks);
  set_level_count = layout.set_level_count;
  for (unsigned level = 0; level < set_level_count; ++level) {
    place(set_levels.at(level), layout.set_levels.at(level));
  }
  for (std::size_t area = 0; area < state_areas.size(); ++area) {
    place(state_areas.at(area), layout.state_areas.at(area));
  }
  all_state_areas = {memory + layout.state_areas[0].offset, layout.state_areas_size};
}

std::size_t Tables::size_for(const Geometry& geometry) noexcept { return Layout(geometry).size; }

std::vector<std::span<std::byte>> Tables::growth(PageIndex from, PageIndex to) const {
  const Layout layout(geometry);
  std::vector<std::span<std::byte>> ranges;
  const auto add = [&](const Layout::Table& table) {
    std::byte* start = reinterpret_cast<std::byte*>(header) + table.offset;
    if (table.size_at(to) > table.size_at(from)) {
      ranges.emplace_back(start + table.size_at(from), start + table.size_at(to));
    }
  };
  for (const auto& table :
       {layout.pages, layout.regions, layout.absent_granules, layout.committed_chunks}) {
    add(table);
  }
  for (unsigned level = 0; level < set_level_count; ++level) add(layout.set_levels.at(level));
  return ranges;
}

}  // namespace pinpool::heap
