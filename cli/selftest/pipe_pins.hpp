#pragma once

#include <pinpool/registrar.hpp>

#include <span>
#include <vector>

// A pipe keeps the very pages that vmsplice has given it, also after they are unmapped. So it goes
// stale as a device does, and needs neither a device nor RLIMIT_MEMLOCK.

namespace pinpool::cli {

/// For pins of one page. Throws Skipped where vmsplice or tee is refused.
Registrar make_pipe_registrar();
/// `range` is the whole piece.
std::vector<std::byte> read_pipe_pin(const Piece& piece, std::span<const std::byte> range);

}  // namespace pinpool::cli
