#pragma once

#include <optional>
#include <string>

#include "transfer/link.hpp"

namespace pinpool::cli {

/// Sends a file, or a generated one, to a `pinpool recv` of its own, and prints what happened.
void run_demo(const std::optional<std::string>& path, LinkOptions options);

}  // namespace pinpool::cli
