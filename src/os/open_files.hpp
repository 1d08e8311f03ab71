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
  /// False if the search failed, as for want of descriptors. Processes that the caller may not look
  /// into are passed over, and leave this true: every host has some.
  bool is_complete = true;
};

enum class OpenFor : std::uint8_t { anything, reading };

/// Looks into this process, its parent, and then all others, until it has found every name.
OpenFiles find_open_files(std::set<std::string> names, OpenFor use = OpenFor::anything);

/// If this process has the reading end of the pipe, puts a mark on it that lasts until the last
/// copy in any process is closed, and gives true.
bool mark_reading_end(std::uint64_t pipe_inode);
/// The inodes of the pipes with such a mark, also in processes that the caller cannot see. The
/// kernel takes about 10 ms over this.
SysResult<std::set<std::uint64_t>> list_marked_pipes();

/// Whether any process has the reading end of the pipe that `path` leads to. Gives ENOENT if that
/// is no longer the pipe of that name. It may open a writing end for a moment, which a child of
/// fork would keep and so withhold the end of the file from the reader: no fork may happen
/// meanwhile.
SysResult<bool> has_reader(const std::string& path, const std::string& name);

/// The inode of this thread's namespace of a type, such as "pid", or 0 if /proc does not tell.
std::uint64_t namespace_id(const char* type);

}  // namespace pinpool::os
