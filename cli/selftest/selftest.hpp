#pragma once

#include <pinpool/options.hpp>

#include <optional>
#include <string>
#include <vector>

#include "inspection/reports.hpp"

namespace pinpool::cli {

std::vector<std::string> selftest_names();
/// `name` is one of those. With `window`, the test of that name overwrites it, and no scratch file.
SelftestResult run_selftest(std::string_view name, const std::optional<PoolOptions>& window);

}  // namespace pinpool::cli
