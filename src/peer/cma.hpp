#pragma once

#include "peer/transfer.hpp"

namespace pinpool::peer {

/// Copies with process_vm_readv and process_vm_writev, for one link. It is thread-safe.
class Cma {
 public:
  /// Null if it works, and else the cause, which lasts for ever. The first call tries a real read.
  const char* why_not(const Link& link) noexcept;
  /// If the kernel has come to refuse it, why_not() says so afterwards.
  Result<> copy(const Link& link, const Transfer& transfer);

 private:
  const char* give_up(const Link& link, const char* cause) noexcept;

  std::atomic<bool> is_tried_ = false;
  std::atomic<const char*> why_not_ = nullptr;
};

/// For an errno from either way of copying.
core::Failure copy_failed(int error, const Transfer& transfer);

}  // namespace pinpool::peer
