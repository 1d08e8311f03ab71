#pragma once

#include <linux/seccomp.h>

#include <span>

namespace test {

/// A system call that can fail although its arguments are right.
struct FallibleCall {
  int number;
  const char* name;
  int error;  ///< one that the kernel gives for it
  /// Null if it can fail with any arguments. Allocates nothing.
  bool (*can_fail)(const seccomp_notif& call) = nullptr;
};

std::span<const FallibleCall> fallible_calls();

}  // namespace test
