#pragma once

#include "os/descriptor.hpp"

namespace pinpool::process {

/// Call before starting a thread that lasts. A process whose main() ends with pthread_exit ends
/// with its last thread, and this sees to it that the library's threads do not count.
os::SysResult<> watch_for_exit() noexcept;

}  // namespace pinpool::process
