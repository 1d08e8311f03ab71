#include "backends/io_uring/ring_copy.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace pinpool::uring {

os::SysResult<RingCopy::Identity> RingCopy::identity_of(int descriptor) noexcept {
  struct stat status{};
  if (::fstat(descriptor, &status) != 0) return os::last_errno();
  return Identity(status.st_dev, status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

int RingCopy::open() noexcept {
  const process::StateLock lock;
  auto copy = os::Descriptor::from(::fcntl(original_, F_DUPFD_CLOEXEC, 0));
  // EINVAL is what a limit of 0 gives.
  if (!copy) return copy.error() == EINVAL ? EMFILE : copy.error();
  const auto identity = identity_of(copy->get());
  if (!identity) return identity.error();
  copy_ = std::move(*copy);
  identity_ = *identity;
  is_open_ = true;
  return 0;
}

int RingCopy::reopen() noexcept {
  if (is_open_) return 0;
  const process::StateLock lock;
  if (is_open_) return 0;
  // Asks first, since closing a copy of some other file would drop the program's locks on that.
  const auto identity = identity_of(original_);
  if (!identity && identity.error() != EBADF) return identity.error();
  return identity == identity_ ? open() : ESTALE;
}

void RingCopy::close_all() noexcept {
  process::Roster<RingCopy>::for_each([](RingCopy& ring) {
    ring.is_open_ = false;
    ring.copy_ = {};
  });
}

void RingCopy::reopen_all() noexcept {
  process::Roster<RingCopy>::for_each([](RingCopy& ring) { (void)ring.reopen(); });
}

}  // namespace pinpool::uring
