#pragma once

#include <pinpool/result.hpp>

#include <string>

namespace pinpool::verbs {

/// The RDMA devices that this process can open and that have an active port, and what each can pin.
/// Otherwise `unsupported`, with the reason and the remedy.
Result<std::string> describe_ability();

}  // namespace pinpool::verbs
