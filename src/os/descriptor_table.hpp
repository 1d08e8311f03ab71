// A descriptor table that one thread has to itself, and which the program's closefrom cannot reach.
#pragma once

#include <span>
#include <vector>

#include "os/descriptor.hpp"

namespace pinpool::os {

/// The calling thread's descriptors of a character device. None if there is no such device.
SysResult<std::vector<int>> find_descriptors_of(const char* device);

/// Gives the calling thread a table of its own, with copies of the descriptors in `kept`, which is
/// sorted. The copies of all others are closed. Record locks are per table, so the program's stay.
SysResult<> isolate_descriptors(std::span<const int> kept) noexcept;

}  // namespace pinpool::os
