#pragma once

#include "support/containers.hpp"

#define SKIP_UNLESS_TRACEABLE() \
  if (!::test::can_trace()) GTEST_SKIP() << "ptrace is not allowed here"

namespace test {

bool can_trace();

/// A child that has run `prepare`, and then `call` up to its `steps`th entry to or return from a
/// system call. It lives on after the call, until it is killed with this object.
class SteppedCall {
 public:
  SteppedCall(unsigned steps, const std::function<void()>& prepare,
              const std::function<Status()>& call);

  [[nodiscard]] bool has_finished() const { return finished_.is_raised(); }
  [[nodiscard]] Status finish() const;

 private:
  Shared<Status> status_;
  Flag finished_;
  Child child_;
};

}  // namespace test
