#pragma once

#include <pinpool/pinpool.hpp>

#include <string>

// What this host lets pools do, found by trying. What it lacks gives `unsupported`, with the reason
// and the remedy.

namespace pinpool::cli {

Result<std::string> describe_shared_pools();
Result<std::string> describe_numa();
Result<std::string> describe_huge_pages();
Result<std::string> describe_memlock();
Result<std::string> describe_cma();

/// For a pool of one huge page, of the smallest size that can be had.
Result<PoolOptions> find_huge_page();
/// One that no other pool has.
std::string unique_pool_name();

}  // namespace pinpool::cli
