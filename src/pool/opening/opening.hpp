#pragma once

#include <pinpool/options.hpp>
#include <pinpool/result.hpp>

#include <memory>
#include <string_view>

#include "pool/state/pool_state.hpp"

// The ways to become a member.

namespace pinpool::pool {

using Opened = Result<std::shared_ptr<detail::PoolState>>;

Opened create(const PoolOptions& options);
/// One of the process heap's. It takes no name from the environment.
Opened create_for_process_heap(const PoolOptions& options);
Opened open_by_name(std::string_view name, OpenOptions options);
Opened open_by_descriptor(int descriptor, OpenOptions options);
Opened open_or_create(const PoolOptions& options);

/// For one who only looks: asks by name, and neither joins nor keeps the name alive.
Result<PoolFiles> fetch_files(std::string_view name, OpenOptions options);

}  // namespace pinpool::pool
