#pragma once

#include <pinpool/result.hpp>

#include <string>

namespace pinpool::uring {

/// What fixed buffers can do for this process, found on a ring made for the purpose. Otherwise
/// `unsupported`, with the reason and the remedy.
Result<std::string> describe_ability();

/// The same error, for an io_uring_setup that failed with this errno.
Error explain_failed_setup(int error);

}  // namespace pinpool::uring
