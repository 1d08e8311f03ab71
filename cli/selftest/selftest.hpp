#pragma once

#include <string>
#include <vector>

#include "reports.hpp"

namespace pinpool::cli {

std::vector<std::string> selftest_names();
/// `name` is one of those.
SelftestResult run_selftest(std::string_view name);

}  // namespace pinpool::cli
