#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "os/descriptor.hpp"

namespace pinpool::os {

inline constexpr int max_numa_nodes = 1024;

/// The nodes from which this thread may take memory.
SysResult<std::vector<int>> allowed_numa_nodes();

/// These govern pages that are faulted in later. Nodes are below max_numa_nodes.
SysResult<> bind_to_node(std::span<std::byte> range, int node);
SysResult<> interleave(std::span<std::byte> range, std::span<const int> nodes);

/// Adds each page of the range that is mapped here to its node's entry.
SysResult<> count_bytes_on_nodes(std::span<std::byte> range, std::size_t page_size,
                                 std::vector<std::size_t>& bytes_on_node);

}  // namespace pinpool::os
