#pragma once

#include <pinpool/channel.hpp>

#include <array>
#include <atomic>
#include <cstdint>

#include "heap/tables.hpp"
#include "pool/settings.hpp"

// The bookkeeping file: a SharedPool, then the heap's tables. All zeroes is a valid start.

namespace pinpool::pool {

/// Members must agree on this. Raise it with any change to this file or to heap/tables.hpp.
inline constexpr std::uint32_t layout_version = 1;

/// The first bytes of the bookkeeping and of a handshake, in every version.
struct Identity {
  std::array<char, 8> magic{'p', 'i', 'n', 'p', 'o', 'o', 'l', '\0'};
  std::uint32_t version = layout_version;
};

enum class Phase : std::uint8_t {
  vacant,
  inheriting,  ///< taken, but the blocks of its last member have yet to pass to the pool
  joined,      ///< alive, or dead and not yet swept
  leaving,     ///< left, and not yet swept
  died,        ///< swept, and may own blocks
  left,
};

struct MemberRecord {
  std::atomic<std::uint64_t> standing;   ///< the member's id above its Phase
  std::atomic<std::uint64_t> departure;  ///< in what order it was swept
  std::atomic<std::int32_t> pid;
};

struct MemberTable {
  std::atomic<std::uint64_t> last_generation;
  std::atomic<std::uint64_t> last_departure;
  std::atomic<heap::Owner> last_used;
  std::array<MemberRecord, heap::owner_count> records;
};

inline constexpr unsigned max_channels = 1024;
inline constexpr std::size_t max_channel_name = 80;
inline constexpr std::uint32_t max_channel_capacity = 1U << 16U;
inline constexpr std::uint32_t cell_count = 1U << 18U;

/// One message, in one cache line that only senders write.
struct alignas(core::cache_line) Cell {
  /// The low bits of the message's position plus one. Storing it publishes the rest.
  std::atomic<std::uint32_t> stamp;
  std::uint32_t inline_size;
  std::atomic<std::uint64_t> block;  ///< its offset plus one, or 0
  std::uint64_t block_size;
  std::array<std::byte, max_inline_bytes> bytes;
};
static_assert(sizeof(Cell) == core::cache_line);

enum class Role : std::uint8_t { sender, receiver };

/// Processors fetch lines in pairs, so what two sides write must lie that far apart.
inline constexpr std::size_t line_pair = 2 * core::cache_line;

struct ChannelSide {
  /// Guards the fields up to `sleepers`. The other side reads `position` only when it must.
  alignas(line_pair) heap::MemberLock lock;
  std::atomic<std::uint64_t> position;  ///< how many messages have passed
  std::atomic<std::uint64_t> room_end;  ///< senders: up to where the ring was last seen to be free
  // The block on its way in or out, for whoever takes the lock from a dead holder.
  std::atomic<std::uint64_t> moving;  ///< as Cell::block
  std::atomic<std::uint64_t> moving_position;
  std::atomic<heap::Owner> moving_to;

  /// A futex: who waits on this side, below a count of wake-ups.
  alignas(line_pair) std::atomic<std::uint32_t> sleepers;

  // Changed under the directory's lock, except that a member clears its own bit.
  std::atomic<bool> ever_opened;
  std::atomic<bool> exclusive;
  std::atomic<MemberId> last_dead;
  std::array<core::AtomicWord, heap::owner_count / core::word_bits> members;
};

struct ChannelRecord {
  std::array<ChannelSide, 2> sides;
  /// Counts repairs and reuses, so that check() can tell that nothing has changed.
  std::atomic<std::uint64_t> interventions;

  // Changed under the directory's lock while nobody has the channel open.
  std::atomic<bool> ready;
  std::atomic<std::uint32_t> capacity;
  std::atomic<std::uint32_t> first_cell;
  std::atomic<std::uint32_t> reserved_cells;
  FixedText<max_channel_name> name;
};

struct ChannelDirectory {
  heap::MemberLock lock;  ///< never held together with one of the heap's
  std::atomic<std::uint32_t> count;
  // From here on, memory is committed when a channel first needs it.
  alignas(heap::page_size) std::array<ChannelRecord, max_channels> records;
  std::array<Cell, cell_count> cells;
};

struct SharedPool {
  Identity identity;
  Settings settings;
  MemberTable members;
  ChannelDirectory channels;
};
static_assert(sizeof(SharedPool) % heap::page_size == 0);

}  // namespace pinpool::pool
