#include "backends/io_uring/ring_copy.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace pinpool::uring {
namespace {

auto identity_of(int descriptor) noexcept {
  struct stat status{};
  (void)::fstat(descriptor, &status);
  return std::tuple(status.st_dev, status.st_ino, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

int RingCopy::open() noexcept {
  const process::StateLock lock;
  auto copy = os::Descriptor::from(::fcntl(original_, F_DUPFD_CLOEXEC, 0));
  // EINVAL is what a limit of 0 gives.
  if (!copy) return copy.error() == EINVAL ? EMFILE : copy.error();
  copy_ = std::move(*copy);
  identity_ = identity_of(copy_.get());
  is_open_ = true;
  return 0;
}

int RingCopy::reopen() noexcept {
  if (is_open_) return 0;
  const process::StateLock lock;
  if (is_open_) return 0;
  // Asks first, since closing a copy of some other file would drop the program's locks on that.
  return identity_ == identity_of(original_) ? open() : ESTALE;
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
