#include "output.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <random>

#include "core/text.hpp"
#include "failure.hpp"

namespace pinpool::cli {

Output::Output(const std::string& path)
    : label_(path == "-" ? "standard output" : core::quoted(path)) {
  const std::string attempt = "cannot write " + label_;
  if (path == "-") {
    file_ = os::Descriptor(or_throw(::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0), attempt));
    return;
  }
  struct stat old{};
  const bool exists = ::stat(path.c_str(), &old) == 0;
  if (!exists && (errno != ENOENT || path.empty() || path.back() == '/')) or_throw(-1, attempt);
  if (exists && !S_ISREG(old.st_mode)) {
    file_ = os::Descriptor(or_throw(::open(path.c_str(), O_WRONLY | O_CLOEXEC), attempt));
    return;
  }
  if (exists) or_throw(::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS), attempt);

  target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  draft_ = target_.parent_path() / core::format(".pinpool-{:08x}.partial", std::random_device()());
  // A file without a name leaves nothing behind a kill, but not every file system has them.
  int draft = ::open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
  if (draft < 0 && errno == EOPNOTSUPP) {
    draft = ::open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
    draft_has_name_ = draft >= 0;
  }
  file_ = os::Descriptor(or_throw(draft, attempt));
  // Some file systems have no modes.
  if (exists) ::fchmod(draft, old.st_mode & ACCESSPERMS);
}

Output::~Output() {
  if (draft_has_name_) ::unlink(draft_.c_str());
}

void Output::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), bytes.data(), bytes.size()));
    if (written < 0 && errno == EAGAIN) {
      pollfd room{.fd = file_.get(), .events = POLLOUT, .revents = 0};
      ::poll(&room, 1, -1);
      continue;
    }
    bytes = bytes.subspan(static_cast<std::size_t>(or_throw(written, "cannot write " + label_)));
  }
}

void Output::commit() {
  if (target_.empty()) return;
  const std::string attempt = "cannot write " + label_;
  if (!draft_has_name_) {
    const std::string unnamed = core::format("/proc/self/fd/{}", file_.get());
    or_throw(::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, draft_.c_str(), AT_SYMLINK_FOLLOW),
             attempt);
    draft_has_name_ = true;
  }
  or_throw(::close(file_.release()), attempt);
  or_throw(::rename(draft_.c_str(), target_.c_str()), attempt);
  draft_has_name_ = false;
}

void print(std::string_view text) { Output("-").write(std::as_bytes(std::span(text))); }

}  // namespace pinpool::cli
