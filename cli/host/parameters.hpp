#pragma once

#include <string>
#include <vector>

#include "core/option_parser.hpp"

namespace pinpool::cli {

/// Lists every parameter, and unsets the variables of pools, channels and caches, so that what this
/// process tries afterwards depends on the host alone.
std::vector<core::ParameterGroup> take_parameters();

/// The PINPOOL_* variables that are set and belong to none of the groups.
std::vector<std::string> unknown_variables(const std::vector<core::ParameterGroup>& groups);

}  // namespace pinpool::cli
