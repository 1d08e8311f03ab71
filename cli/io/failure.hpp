#pragma once

#include <cerrno>
#include <string>
#include <system_error>

// The command reports failures by exceptions, which main() prints.

namespace pinpool::cli {

/// Returns what a system call returned, unless that is -1.
template <class T>
T or_throw(T returned, const std::string& attempt) {
  if (returned < 0) throw std::system_error(errno, std::generic_category(), attempt);
  return returned;
}

}  // namespace pinpool::cli
