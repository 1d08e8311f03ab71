#include "os/byte_lock.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <string>

namespace pinpool::os {
namespace {

struct flock lock_of(short type, ByteRange bytes) noexcept {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(bytes.begin);
  lock.l_len = static_cast<off_t>(bytes.end - bytes.begin);
  return lock;
}

}  // namespace

SysResult<Descriptor> reopen(int file, Rights rights) {
  if (file < 0) return tl::unexpected<int>(EBADF);
  // Not /proc/self, whose descriptors vanish once the main thread has exited.
  const std::string path = "/proc/thread-self/fd/" + std::to_string(file);
  return Descriptor::from(
      ::open(path.c_str(), (rights == Rights::read ? O_RDONLY : O_RDWR) | O_CLOEXEC));
}

SysResult<> lock_bytes(int description, ByteRange bytes) noexcept {
  auto lock = lock_of(F_RDLCK, bytes);
  return checked(::fcntl(description, F_OFD_SETLK, &lock));
}

SysResult<std::optional<ByteRange>> find_lock(int description, ByteRange bytes) noexcept {
  auto lock = lock_of(F_WRLCK, bytes);
  if (::fcntl(description, F_OFD_GETLK, &lock) != 0) return last_errno();
  if (lock.l_type == F_UNLCK) return std::nullopt;
  const auto begin = static_cast<std::uint64_t>(lock.l_start);
  // A length of 0 stands for all the rest.
  return ByteRange{begin,
                   lock.l_len == 0 ? bytes.end : begin + static_cast<std::uint64_t>(lock.l_len)};
}

SysResult<Mapping> keep_locks(int description, std::size_t file_page_size, Inherited inherited) {
  auto mapping = Mapping::map_inaccessible(description, file_page_size);
  if (mapping && inherited == Inherited::no &&
      ::madvise(mapping->bytes().data(), file_page_size, MADV_DONTFORK) != 0) {
    return last_errno();
  }
  return mapping;
}

}  // namespace pinpool::os
