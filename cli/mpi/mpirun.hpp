#pragma once

#include <span>

namespace pinpool::cli {

/// Becomes mpirun, with the plug-ins on Open MPI's path if they suit it. Throws if it cannot.
[[noreturn]] void become_mpirun(std::span<char* const> arguments);

}  // namespace pinpool::cli
