#pragma once

#include <pinpool/result.hpp>

#include "pool/channels.hpp"

namespace pinpool::pool {

/// Checks the heap, and that each channel has exactly the blocks whose states name it. No channel
/// is locked: one that was used meanwhile is left out.
Result<> check_heap_and_channels(heap::Heap& heap, Channels& channels);

}  // namespace pinpool::pool
