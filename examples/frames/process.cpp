#include "process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <system_error>

namespace frames {

Process::Process(const std::function<void()>& body) : pid_(::fork()) {
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ != 0) return;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    body();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    ::_exit(1);
  }
  ::_exit(0);
}

Process::~Process() {
  if (is_joined_) return;
  kill();
  ::waitpid(pid_, nullptr, 0);
}

void Process::kill() const { ::kill(pid_, SIGKILL); }

void Process::join() {
  int status = 0;
  is_joined_ = ::waitpid(pid_, &status, 0) == pid_;
  if (!is_joined_ || status != 0) throw std::runtime_error("a worker failed");
}

}  // namespace frames
