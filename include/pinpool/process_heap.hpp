#pragma once

#include <pinpool/export.h>
#include <pinpool/options.hpp>
#include <pinpool/result.hpp>

#include <cstddef>

/// Memory that behaves as malloc's does, and that peers map and devices pin as a pool's.
namespace pinpool::process_heap {

/// Those of a shared pool. `max_size` is for the whole heap. `busy` after the first allocation.
PINPOOL_API Result<> set_options(const PoolOptions& options) noexcept;

PINPOOL_API Result<void*> allocate(std::size_t size, std::size_t alignment = 0) noexcept;
/// After a failure, the block is as it was. A null one is allocated.
PINPOOL_API Result<void*> reallocate(void* block, std::size_t size) noexcept;
/// Null is accepted. `not_found` if the address is not the heap's.
PINPOOL_API Result<> free(void* block) noexcept;

}  // namespace pinpool::process_heap
