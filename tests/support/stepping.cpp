#include "support/stepping.hpp"

#include <sys/ptrace.h>

#include <csignal>

namespace test {

bool can_trace() {
  return Child([] { ::_exit(::ptrace(PTRACE_TRACEME, 0, 0, 0) == 0 ? 0 : 1); }).succeeds();
}

SteppedCall::SteppedCall(unsigned steps, const std::function<void()>& prepare,
                         const std::function<Status()>& call)
    : child_([&] {
        prepare();
        require(::ptrace(PTRACE_TRACEME, 0, 0, 0), "ptrace");
        require(::raise(SIGSTOP), "raise");
        *status_ = call();
        finished_.raise();
        sleep_for_ever();
      }) {
  child_.wait_until_stopped();
  for (; steps != 0 && !has_finished(); --steps) {
    require(::ptrace(PTRACE_SYSCALL, child_.pid(), 0, 0), "ptrace");
    child_.wait_until_stopped();
  }
}

Status SteppedCall::finish() const {
  require(::ptrace(PTRACE_DETACH, child_.pid(), 0, 0), "ptrace");
  finished_.await();
  return *status_;
}

}  // namespace test
