#pragma once

#include <functional>
#include <vector>

#include "library.hpp"

namespace bench {

/// Does a few milliseconds of work, and tells how many operations that was.
using Pass = std::function<std::size_t()>;

struct Workload {
  const char* work;
  /// Makes a pool and all else that the pass needs, which last as long as it does.
  std::function<Pass(const Library&)> set_up;
};

std::vector<Workload> workloads();

}  // namespace bench
