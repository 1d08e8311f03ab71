#pragma once

#include <cstddef>

namespace pinpool::preload {

/// realloc for a large size or a block that may be the heap's. The program cannot replace this one.
void* reallocate(void* block, std::size_t size) noexcept;

}  // namespace pinpool::preload
