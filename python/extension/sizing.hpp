#pragma once

#include <pinpool/options.hpp>

namespace pinpool::python {

/// For options that say nothing of the size: lets the pool start small and grow as far as the
/// host's memory and this process's address space allow.
void size_by_default(PoolOptions& options);

}  // namespace pinpool::python
