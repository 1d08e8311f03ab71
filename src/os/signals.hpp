#pragma once

#include <pthread.h>

#include <csignal>
#include <initializer_list>

namespace pinpool::os {

/// A thread that causes a signal itself, as by a fault, is killed if it has blocked that signal.
enum class Signals : bool { all, asynchronous };

/// Gives the calling thread's mask from before, for restore_signals().
[[nodiscard]] inline sigset_t block_signals(Signals which) noexcept {
  sigset_t blocked;
  ::sigfillset(&blocked);
  if (which == Signals::asynchronous) {
    for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGSYS})
      ::sigdelset(&blocked, fault);
  }
  sigset_t before;
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  return before;
}

inline void restore_signals(const sigset_t& mask) noexcept {
  ::pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

/// Blocks signals for its scope. A thread that is started there inherits the mask.
class SignalsBlocked {
 public:
  explicit SignalsBlocked(Signals which = Signals::all) noexcept : before_(block_signals(which)) {}
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { restore_signals(before_); }

 private:
  sigset_t before_;
};

}  // namespace pinpool::os
