#pragma once

#include "pool/channels/ring.hpp"

namespace pinpool::pool {

/// Whether dropping a channel's messages would free blocks, and enough of them to leave room for
/// one of that size. It takes no lock, and does not know whether that room would be in one piece.
bool can_drop_for_room(const Ring& ring, heap::Heap& heap, const Shares& shares, std::size_t size);

}  // namespace pinpool::pool
