#include "os/descriptor_table.hpp"

#include <linux/close_range.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <climits>
#include <filesystem>
#include <string>

namespace pinpool::os {

SysResult<std::vector<int>> find_descriptors_of(const char* device) {
  std::vector<int> found;
  struct stat wanted{};
  if (::stat(device, &wanted) != 0) return found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/thread-self/fd", error)) {
    const int number = std::stoi(entry.path().filename());
    if (struct stat status{}; ::fstat(number, &status) == 0 && S_ISCHR(status.st_mode) &&
                              status.st_rdev == wanted.st_rdev)
      found.push_back(number);
  }
  if (error) return tl::unexpected<int>(error.value());
  return found;
}

SysResult<> isolate_descriptors(std::span<const int> kept) noexcept {
  // An empty range only unshares. Some sandboxes refuse unshare(CLONE_FILES), and allow this.
  if (::syscall(SYS_close_range, UINT_MAX, UINT_MAX, CLOSE_RANGE_UNSHARE) != 0) return last_errno();
  int first = 0;
  for (const int number : kept) {
    if (first < number) ::syscall(SYS_close_range, first, number - 1, 0);
    first = number + 1;
  }
  ::syscall(SYS_close_range, first, UINT_MAX, 0);
  return {};
}

}  // namespace pinpool::os
