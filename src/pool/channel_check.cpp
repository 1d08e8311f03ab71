#include "pool/channel_check.hpp"

#include <vector>

#include "heap/check.hpp"

namespace pinpool::pool {
namespace {

using heap::corrupt;

/// If two of these are equal and idle, no block entered or left the channel between them.
struct Activity {
  explicit Activity(const ChannelRecord& record) noexcept {
    const auto is_idle = [&] {
      return std::ranges::all_of(record.sides, [](const ChannelSide& side) {
        return side.lock.holder() == heap::no_member;
      });
    };
    idle = is_idle();
    tail = record.sides[static_cast<unsigned>(Role::sender)].position.load();
    head = record.sides[static_cast<unsigned>(Role::receiver)].position.load();
    interventions = record.interventions.load();
    idle = idle && is_idle() && record.ready.load();
  }
  bool operator==(const Activity&) const = default;

  bool idle;
  std::uint64_t tail;
  std::uint64_t head;
  std::uint64_t interventions;
};

Result<> check_channel(const Channels& channels, unsigned index, const Activity& activity,
                       const std::vector<std::uint64_t>& marked) {
  const ChannelRecord& record = channels.record(index);
  if (record.capacity > record.reserved_cells || record.reserved_cells > max_channel_capacity ||
      record.first_cell > cell_count - record.reserved_cells ||
      activity.tail - activity.head > record.capacity) {
    return corrupt("channel {} has an impossible shape", index);
  }
  const Ring ring = channels.ring(index);
  std::vector<std::uint64_t> queued;
  for (std::uint64_t position = activity.head; position < activity.tail; ++position) {
    if (!ring.is_published(position)) return corrupt("channel {} has lost a message", index);
    if (const std::uint64_t block = ring.cell_at(position).block; block != 0) {
      queued.push_back(block - 1);
    }
  }
  std::ranges::sort(queued);
  if (queued != marked) {
    return corrupt("the {} blocks in channel {} are not the {} that are marked as queued there",
                   queued.size(), index, marked.size());
  }
  return {};
}

}  // namespace

Result<> check_heap_and_channels(heap::Heap& heap, Channels& channels) {
  std::vector<Activity> before;
  for (unsigned index = 0; index < channels.count(); ++index) {
    channels.repair_if_abandoned(index);
    before.emplace_back(channels.record(index));
  }
  std::vector<std::vector<std::uint64_t>> marked(max_channels);
  const auto note_queued = [&](std::uint64_t offset, heap::BlockState state) -> Result<> {
    const heap::StateKind kind = heap::kind_of(state);
    if ((kind != heap::StateKind::queued && kind != heap::StateKind::receiving) ||
        heap::index_of(state) >= channels.count()) {
      return corrupt("the block at offset {} has the impossible state {:#x}", offset,
                     static_cast<unsigned>(state));
    }
    // An idle channel has no block on its way out, so let that never match.
    marked[heap::index_of(state)].push_back(offset + (kind == heap::StateKind::queued ? 0 : 1));
    return {};
  };
  PINPOOL_TRY(heap::check(heap.central(), note_queued));
  for (unsigned index = 0; index < before.size(); ++index) {
    if (!before[index].idle) continue;
    auto verdict = check_channel(channels, index, before[index], marked[index]);
    if (Activity(channels.record(index)) == before[index]) PINPOOL_TRY(verdict);
  }
  return {};
}

}  // namespace pinpool::pool
