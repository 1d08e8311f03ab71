#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace pinpool::detail {
class PoolState;
}

namespace pinpool::pool {

/// What keeps a block. A shared block that several keep counts for the first of them here.
enum class RoomUse : std::uint8_t {
  live_members,
  roots,
  queued,
  tickets,
  quarantine,
  reachable,  ///< of members that have gone, but a peer or a child of fork can reach it
  departed_members,
  pool,
  threads,    ///< free blocks that threads keep for reuse
  slab_gaps,  ///< free blocks among live ones of their size
  free,
};
inline constexpr std::size_t room_use_count = static_cast<std::size_t>(RoomUse::free) + 1;

/// For JSON, and for people.
std::string_view key_of(RoomUse use) noexcept;
std::string_view text_of(RoomUse use) noexcept;

/// Where a pool's room is. Each figure was true at some moment.
struct Room {
  struct Part {
    RoomUse use;
    std::size_t bytes;
  };

  std::array<Part, room_use_count> parts{};  ///< the largest first
  std::string remedy;  ///< for the largest part that is not free; empty if there is none
};

/// Takes no lock and writes nothing, and takes time in proportion to the pool.
Room survey_room(detail::PoolState& pool);
/// The parts that are in use and the remedy, for an error.
std::string explain(const Room& room);

}  // namespace pinpool::pool
