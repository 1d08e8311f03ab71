#pragma once

#include "core/option_parser.hpp"

namespace pinpool::registration {

/// The options of caches, attachments and registrars.
std::vector<core::ParameterGroup> parameters();

}  // namespace pinpool::registration
