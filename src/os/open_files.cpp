#include "os/open_files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>

#include "os/file.hpp"

namespace pinpool::os {
namespace {

/// Empty if there is no such link. Longer targets are cut, and are no pipe's or socket's name.
std::string link_target(int folder, const char* path) {
  std::array<char, 40> target{};
  const ssize_t size = ::readlinkat(folder, path, target.data(), target.size());
  return {target.data(), size < 0 ? 0 : static_cast<std::size_t>(size)};
}

/// Calls `visit(descriptor of the folder, name)` for the entries that are numbers, while it gives
/// true.
template <class Visit>
SysResult<> for_each_number(const std::string& path, const Visit& visit) {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(::opendir(path.c_str()), ::closedir);
  if (!folder) return last_errno();
  for (;;) {
    errno = 0;
    const dirent* entry = ::readdir(folder.get());  // NOLINT(concurrency-mt-unsafe): its own stream
    if (entry == nullptr) return errno == 0 ? SysResult<>() : last_errno();
    const bool is_number = entry->d_name[0] >= '0' && entry->d_name[0] <= '9';
    if (is_number && !visit(::dirfd(folder.get()), entry->d_name)) return {};
  }
}

/// Moves what it finds from `names` to `found`.
SysResult<> look_into(const std::string& process, std::set<std::string>& names, OpenFiles& found) {
  const std::string folder = "/proc/" + process + "/fd/";
  bool is_refused = false;
  const auto listed = for_each_number(folder, [&](int descriptors, const char* number) {
    std::string target = link_target(descriptors, number);
    is_refused = target.empty() && errno == EACCES;
    if (names.erase(target) != 0) found.paths[std::move(target)] = folder + number;
    return !names.empty() && !is_refused;
  });
  return is_refused ? tl::unexpected<int>(EACCES) : listed;
}

bool could_share_files(const std::string& process, bool any_user) {
  const auto pid = static_cast<pid_t>(std::stol(process));
  if (::getsid(pid) != ::getsid(0) || (!any_user && ::kill(pid, 0) != 0)) return false;
  // A zombie's folder is root's too. It has no memory, and no files either.
  std::size_t pages = 0;
  std::ifstream("/proc/" + process + "/statm") >> pages;
  return pages != 0;
}

}  // namespace

std::string pipe_name(std::uint64_t inode) { return "pipe:[" + std::to_string(inode) + ']'; }

std::string socket_name(std::uint64_t inode) { return "socket:[" + std::to_string(inode) + ']'; }

bool leads_to(const std::string& path, const std::string& name) {
  return link_target(AT_FDCWD, path.c_str()) == name;
}

OpenFiles find_open_files(std::set<std::string> names, bool any_user) {
  OpenFiles found;
  found.is_complete = look_into("thread-self", names, found).has_value();
  // A descriptor that moves to a process that has been passed, as by fork, shows in the next pass.
  for (unsigned pass = 0; pass < 2 && !names.empty(); ++pass) {
    const auto listed = for_each_number("/proc", [&](int /*folder*/, const char* process) {
      const auto looked = look_into(process, names, found);
      const int error = looked ? 0 : looked.error();
      const bool is_refused = error == EACCES || error == EPERM;
      if (is_refused ? could_share_files(process, any_user)
                     : error != 0 && error != ENOENT && error != ESRCH) {
        found.is_complete = false;
      }
      return !names.empty();
    });
    if (!listed) found.is_complete = false;
  }
  return found;
}

SysResult<bool> has_reader(const std::string& path, const std::string& name) {
  // The link's mode is that of the descriptor.
  struct stat link{};
  if (::lstat(path.c_str(), &link) != 0 || !leads_to(path, name))
    return tl::unexpected<int>(ENOENT);
  if ((link.st_mode & S_IRUSR) != 0) return true;

  // Held first, since the descriptor may by now be that of a device, which must not be opened.
  const auto pipe = HeldFile::at(AT_FDCWD, path.c_str(), 0);
  if (!pipe) return tl::unexpected<int>(pipe.error());
  if (!leads_to(pipe->path(), name)) return tl::unexpected<int>(ENOENT);
  const auto writer =
      Descriptor::from(::open(pipe->path().c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  if (!writer) return tl::unexpected<int>(writer.error());
  pollfd state{.fd = writer->get(), .events = 0, .revents = 0};
  if (::poll(&state, 1, 0) < 0) return last_errno();
  return (state.revents & POLLERR) == 0;
}

std::uint64_t namespace_id(const char* type) {
  struct stat status{};
  const std::string path = std::string("/proc/thread-self/ns/") + type;
  return ::stat(path.c_str(), &status) == 0 ? status.st_ino : 0;
}

}  // namespace pinpool::os
