#pragma once

#include <pinpool/result.hpp>

#include <functional>

#include "heap/heap.hpp"

// Ending a quarantine by replacing pages. A device has pinned the old pages, so a late transfer
// lands in those, which the pool no longer has.

namespace pinpool::heap {

/// Whether replace_quarantined() would find something to do. Takes no lock.
bool can_replace_quarantined(Heap& heap, Owner gone);

/// Frees the record's quarantined blocks whose pages hold nothing else, and lie in regions that no
/// member has pinned. `still_gone` is as in a SweepRequest.
Result<> replace_quarantined(Heap& heap, Owner gone, Timeout patience,
                             const std::function<bool()>& still_gone);

}  // namespace pinpool::heap
