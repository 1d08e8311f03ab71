#include "os/byte_lock.hpp"

#include <fcntl.h>

#include <string>

namespace pinpool::os {
namespace {

struct flock write_lock_at(std::uint64_t position) noexcept {
  struct flock lock{};
  lock.l_type = F_WRLCK;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(position);
  lock.l_len = 1;
  return lock;
}

}  // namespace

SysResult<Descriptor> reopen(int file, Rights rights) {
  // Not /proc/self, whose descriptors vanish once the main thread has exited.
  const std::string path = "/proc/thread-self/fd/" + std::to_string(file);
  return Descriptor::from(
      ::open(path.c_str(), (rights == Rights::read ? O_RDONLY : O_RDWR) | O_CLOEXEC));
}

SysResult<> lock_byte(int description, std::uint64_t position) noexcept {
  auto lock = write_lock_at(position);
  return checked(::fcntl(description, F_OFD_SETLK, &lock));
}

SysResult<bool> byte_is_locked(int description, std::uint64_t position) noexcept {
  auto lock = write_lock_at(position);
  if (::fcntl(description, F_OFD_GETLK, &lock) != 0) return last_errno();
  return lock.l_type != F_UNLCK;
}

}  // namespace pinpool::os
