#include "core/error.hpp"

#include <cerrno>
#include <system_error>

namespace pinpool {

Error::Error(Status status, std::string message, int system_errno)
    : status_(status), system_errno_(system_errno) {
  const auto text = std::make_shared<const std::string>(std::move(message));
  message_ = {text, text->c_str()};
}

Error Error::from_literal(Status status, const char* message) noexcept {
  Error error;
  error.status_ = status;
  error.message_ = {std::shared_ptr<void>(), message};
  return error;
}

const char* Exception::what() const noexcept { return error_.c_str(); }

namespace core {

Failure fail_system(int system_errno, std::string_view attempt) {
  const auto failure = [&](Status status, const char* remedy = "") {
    const std::string meaning = std::generic_category().message(system_errno);
    return Failure(Error(status, core::format("{}: {}{}", attempt, meaning, remedy), system_errno));
  };
  switch (system_errno) {
    case ENOMEM:
    case ENOSPC:
      return failure(Status::out_of_memory);
    case EMFILE:
    case ETOOMANYREFS:
      return failure(Status::limit_reached, "; raise RLIMIT_NOFILE (`ulimit -n`)");
    case EFBIG:
      return failure(Status::limit_reached, "; raise RLIMIT_FSIZE (`ulimit -f`)");
    case EPERM:
    case EACCES:
      return failure(Status::permission_denied);
    case EBADF:
      return failure(Status::system_error,
                     "; if the program has closed pinpool's descriptors (closefrom), it must open "
                     "its pools, registrars and peers anew");
    case ENOSYS:
      return failure(Status::unsupported);
    default:
      return failure(Status::system_error);
  }
}

}  // namespace core
}  // namespace pinpool
