#pragma once

#include <pinpool/result.hpp>

#include <string>

namespace pinpool::xpmem {

/// The driver's version, if this process can use XPMEM. Otherwise `unsupported`, with the reason
/// and the remedy.
Result<std::string> describe_ability();

}  // namespace pinpool::xpmem
