#pragma once

#include "core/option_parser.hpp"

namespace pinpool::runtime {

/// The hints, and the options of a checkpoint.
std::vector<core::ParameterGroup> parameters();

}  // namespace pinpool::runtime
