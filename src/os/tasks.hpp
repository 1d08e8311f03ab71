// This process's threads, as /proc shows them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "os/descriptor.hpp"

namespace pinpool::os {

struct Task {
  std::string name;
  bool is_caller;
};

/// Opens no descriptor.
bool has_main_thread_ended() noexcept;
/// Without those that have ended, and the kernel's own workers for io_uring. Empty if a thread came
/// or went meanwhile.
std::optional<std::vector<Task>> list_threads();

/// A pidfd, which polls as readable once the process has ended.
SysResult<Descriptor> open_process(pid_t process) noexcept;
/// Also true of a zombie. False if the kernel will not tell.
bool has_ended(pid_t process) noexcept;

}  // namespace pinpool::os
