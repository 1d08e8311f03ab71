#pragma once

#include <pinpool/options.hpp>

namespace pinpool::cli {

/// Creates or joins a pool, says so, and stays a member until a signal asks it to leave.
void hold_pool(const PoolOptions& options);

}  // namespace pinpool::cli
