#pragma once

#include "core/option_parser.hpp"

namespace pinpool::pool {

/// The options of pools and channels.
std::vector<core::ParameterGroup> parameters();

}  // namespace pinpool::pool
