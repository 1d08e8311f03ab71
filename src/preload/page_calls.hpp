#pragma once

#include <array>

namespace pinpool::preload {

using SystemCallArguments = std::array<long, 6>;

/// Makes a system call through the next library's `syscall`. One that changes pages or namespaces
/// gets the same care as libc's function of its name. A fork gets none.
long make_system_call(long number, const SystemCallArguments& arguments) noexcept;

}  // namespace pinpool::preload
