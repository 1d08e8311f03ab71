#pragma once

#include <pinpool/options.hpp>

#include <string>

namespace pinpool::cli {

/// Prints a pool's figures again and again, until the pool ends or the reader goes. SIGINT and
/// SIGTERM end the process with success.
void watch_pool(const std::string& name, OpenOptions options, Timeout interval, bool json);

}  // namespace pinpool::cli
