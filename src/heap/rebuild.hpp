#pragma once

#include <pinpool/result.hpp>

#include <span>

#include "heap/block_rows.hpp"
#include "heap/central_heap.hpp"

namespace pinpool::heap {

/// Makes these blocks live, and the pool's, in a heap that nobody has used yet. The rows are in
/// order, apart, within the heap and aligned to min_alignment. After a failure the heap is of no
/// use.
Result<> rebuild(CentralHeap& central, std::span<const BlockRow> rows);

}  // namespace pinpool::heap
