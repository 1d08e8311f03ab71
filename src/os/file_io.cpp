#include "os/file_io.hpp"

#include <sys/resource.h>

namespace pinpool::os {
namespace {

template <class Bytes, class Call>
SysResult<> transfer(const Call& call, int file, std::uint64_t offset, Bytes bytes) noexcept {
  while (!bytes.empty()) {
    const ssize_t done =
        TEMP_FAILURE_RETRY(call(file, bytes.data(), bytes.size(), static_cast<off_t>(offset)));
    if (done <= 0) return tl::unexpected<int>(done == 0 ? ENODATA : errno);
    offset += static_cast<std::size_t>(done);
    bytes = bytes.subspan(static_cast<std::size_t>(done));
  }
  return {};
}

}  // namespace

SysResult<> read_at(int file, std::uint64_t offset, std::span<std::byte> bytes) noexcept {
  return transfer(::pread, file, offset, bytes);
}

SysResult<> write_at(int file, std::uint64_t offset, std::span<const std::byte> bytes) noexcept {
  return transfer(::pwrite, file, offset, bytes);
}

SysResult<> set_length(int file, std::uint64_t length) noexcept {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) == 0 && length > limit.rlim_cur) {
    return tl::unexpected<int>(EFBIG);
  }
  return checked(TEMP_FAILURE_RETRY(::ftruncate(file, static_cast<off_t>(length))));
}

}  // namespace pinpool::os
