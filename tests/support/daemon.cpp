#include "support/daemon.hpp"

#include <gtest/gtest.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

namespace test {

Daemon::Daemon(const std::function<void()>& before, const std::function<void()>& body,
               const std::function<void()>& end_parent) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  Child parent([&] {
    before();
    if (const pid_t child = ::fork(); child != 0) {
      *pid_ = child;
      return end_parent();
    }
    ::alarm(120);  // Nothing else would end it if the test crashed.
    body();
  });
  EXPECT_TRUE(parent.succeeds());
}

bool Daemon::succeeds() {
  int status = -1;
  return *pid_ > 0 && ::waitpid(std::exchange(*pid_, 0), &status, 0) > 0 && status == 0;
}

void Daemon::kill() {
  if (*pid_ > 0) ::kill(*pid_, SIGKILL);
  (void)succeeds();
}

}  // namespace test
