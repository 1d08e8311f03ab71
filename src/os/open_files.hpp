// Which processes have a pipe or a socket open, as /proc shows it.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "os/descriptor.hpp"

namespace pinpool::os {

// A pipe or a socket has no path, and /proc calls it by one of these names.
std::string pipe_name(std::uint64_t inode);
std::string socket_name(std::uint64_t inode);

/// Whether a path such as /proc/7/fd/3 leads to the file of that name.
bool leads_to(const std::string& path, const std::string& name);

struct OpenFiles {
  /// For each name that was found, the path of one descriptor of it.
  std::map<std::string, std::string> paths;
  /// False if a process that may have one of the others could not be looked into.
  bool is_complete = true;
};

/// Looks into this process first, and then into all others until it has found every name. A process
/// that cannot be looked into counts only if it is in the caller's session, and is the same user's
/// or `any_user` is set: every host has daemons that nobody may look into.
OpenFiles find_open_files(std::set<std::string> names, bool any_user);

/// Whether any process has the reading end of the pipe that `path` leads to. Gives ENOENT if that
/// is no longer the pipe of that name. It may open a writing end for a moment, which a child of
/// fork would keep and so withhold the end of the file from the reader: no fork may happen
/// meanwhile.
SysResult<bool> has_reader(const std::string& path, const std::string& name);

/// The inode of this thread's namespace of a type, such as "pid", or 0 if /proc does not tell.
std::uint64_t namespace_id(const char* type);

}  // namespace pinpool::os
