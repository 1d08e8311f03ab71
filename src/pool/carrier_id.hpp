// The ids under which carriers stand in tickets.
#pragma once

#include <pinpool/hold.hpp>

#include <limits>

#include "core/deadline.hpp"
#include "os/socket_diag.hpp"
#include "pool/share_layout.hpp"

namespace pinpool::pool {

using DeadlineTicks = std::chrono::duration<std::int64_t, std::deci>;

/// The clock would reach it 13 years after the host's start, and it is never asked about.
inline constexpr CarrierId everlasting{CarrierKind::deadline,
                                       std::numeric_limits<std::uint32_t>::max()};
/// A deadline that has passed.
inline constexpr CarrierId expired{CarrierKind::deadline, 0};

/// Where two blocks have the same hash, a ticket merely stays until both have gone.
constexpr CarrierId block_carrier(Reference block) noexcept {
  constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  return {CarrierKind::block, static_cast<std::uint32_t>(block.generation * golden_ratio >> 32U)};
}

/// The socket from which what is written to `writer` is read. While the connection has not been
/// accepted there is none, and this gives the writer's own. Gives ENOENT if that has been closed.
os::SysResult<CarrierId> socket_carrier(os::SocketFamily family, std::uint32_t writer);

}  // namespace pinpool::pool
