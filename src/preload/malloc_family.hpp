// The bodies of realloc and malloc_usable_size, which no definition of the program's can replace.
#pragma once

#include <cstddef>

namespace pinpool::preload {

/// For a large size, or a block that may be the heap's.
void* reallocate(void* block, std::size_t size) noexcept;
std::size_t usable_size(void* block) noexcept;

}  // namespace pinpool::preload
