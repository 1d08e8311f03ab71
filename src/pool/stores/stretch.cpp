#include "pool/stores/stretch.hpp"

#include "heap/live_blocks.hpp"
#include "pool/stores/evictor.hpp"

namespace pinpool::pool {
namespace {

constexpr std::size_t most_units = 1U << 20U;

/// A slab's pages come free together, so each of its blocks counts for all of them.
core::Range offsets_of_run(const heap::Run& run) noexcept {
  const std::uint64_t begin = heap::bytes_of(heap::read(run.first));
  return {begin, begin + heap::bytes_of(heap::read(run.pages))};
}

}  // namespace

template <class Visit>
void Stretches::for_each_evictable(const Visit& visit) const {
  const ShareRecords& records = stores_.context().shares.records();
  records.for_each_block([&](ShareId block) {
    if (!is_evictable(records, block)) return;
    if (const auto location = heap::locate(heap_.tables(), records.at(block).subject))
      visit(block, offsets_of_run(*location.run));
  });
}

void Stretches::for_each_entry_of(ShareId block, const VisitEntry& visit) const {
  std::vector<Holder> entries;
  stores_.context().shares.records().for_each_holder(block, [&](Holder holder) {
    if (holder.is_evictable_entry()) entries.push_back(holder);
  });
  // Mapped after the holders were read, so that their stores and cells are within the view.
  const auto view = stores_.context().file.map_all();
  if (!view) return;
  for (const Holder entry : entries) visit(entry, block, EntryCells(*view, entry.cell()).used_at());
}

std::span<Stretches::Unit> Stretches::units_of(core::Range offsets) noexcept {
  const std::size_t end = std::min(core::divide_up(offsets.end, unit_size_), units_.size());
  const std::size_t first = std::min(offsets.begin / unit_size_, end);
  return std::span(units_).subspan(first, end - first);
}

Stretches::Stretches(const Stores& stores, heap::Heap& heap, const heap::RoomRequest& request)
    : stores_(stores),
      heap_(heap),
      request_(request),
      unit_size_(std::max(heap::page_size, std::bit_ceil(request.limit / most_units))),
      units_(request.limit / unit_size_) {
  const auto add_obstacles = [this](core::Range offsets, std::int32_t count) {
    for (Unit& unit : units_of(offsets)) unit.obstacles += count;
  };
  const heap::Tables& tables = heap.tables();
  heap::for_each_used_run(
      tables, 0, tables.size_pages(),
      [&](std::uint64_t offset, std::size_t size, heap::BlockState /*state*/) {
        add_obstacles({offset, offset + size}, 1);
      },
      [&](const heap::Slab& slab) {
        std::int32_t live = 0;
        for (unsigned block = 0; block < slab.capacity(); ++block)
          live += heap::is_live(slab.state_of(block).load()) ? 1 : 0;
        add_obstacles(offsets_of_run(*slab.run), live);
      });
  const Timeout now = core::monotonic_time();
  for_each_evictable([&](ShareId block, core::Range run) {
    // An entry's chance of another use falls with its age.
    float cost = 0;
    for_each_entry_of(block, [&](Holder /*entry*/, ShareId /*block*/, Timeout used_at) {
      cost += 1 / (std::chrono::duration<float>(std::chrono::abs(now - used_at)).count() + 1e-3F);
    });
    const auto units = units_of(run);
    for (Unit& unit : units) {
      --unit.obstacles;
      unit.cost += cost / static_cast<float>(units.size());
    }
  });
}

void Stretches::avoid(core::Range offsets) noexcept {
  // Far above the cost of a page of entries that have all just been used.
  constexpr float dear = 1e7F;
  for (Unit& unit : units_of(offsets)) unit.cost += dear;
}

std::optional<core::Range> Stretches::cheapest(std::size_t length) const {
  const std::size_t count = core::divide_up(std::max<std::size_t>(length, 1), unit_size_);
  std::optional<core::Range> best;
  double least_cost = 0;
  double cost = 0;
  std::size_t clear_units = 0;
  for (std::size_t end = 1; end <= units_.size(); ++end) {
    clear_units = units_[end - 1].obstacles > 0 ? 0 : clear_units + 1;
    cost += units_[end - 1].cost - (end > count ? units_[end - 1 - count].cost : 0);
    if (clear_units < count || (best && cost >= least_cost)) continue;
    const core::Range offsets{(end - count) * unit_size_, end * unit_size_};
    if (offsets.begin % std::max(request_.alignment, std::size_t{1}) != 0 ||
        heap_.central().runs().crosses_piece(heap::page_at(offsets.begin),
                                             heap::pages_for(request_.size))) {
      continue;
    }
    best = offsets;
    least_cost = cost;
  }
  return best;
}

void Stretches::for_each_entry_in(core::Range stretch, const VisitEntry& visit) const {
  for_each_evictable([&](ShareId block, core::Range run) {
    if (run.begin < stretch.end && stretch.begin < run.end) for_each_entry_of(block, visit);
  });
}

}  // namespace pinpool::pool
