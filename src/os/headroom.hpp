#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace pinpool::os {

struct Headroom {
  std::size_t available;  ///< page cache that can be dropped counts as available
  std::size_t limit;
  std::string set_by;  ///< "this host", "NUMA node 1" or "cgroup /a/b"
};

/// The tightest of the limits past which the kernel kills instead of failing: the host's memory,
/// that of `node`, and those of this process's cgroups. Empty if none can be read.
std::optional<Headroom> memory_headroom(std::optional<int> node);

/// How many huge pages of that size are free, on one node or on all.
std::size_t free_huge_pages(std::size_t page_size, std::optional<int> node);

}  // namespace pinpool::os
