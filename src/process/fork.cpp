#include "process/fork.hpp"

#include <pthread.h>

#include <mutex>

namespace pinpool::process {
namespace {

// Not a recursive_mutex: that knows its holder by a thread id, which changes in the child.
std::mutex state_mutex;
thread_local unsigned lock_depth = 0;

void lock_state() noexcept {
  if (lock_depth++ == 0) state_mutex.lock();
}

void unlock_state() noexcept {
  if (--lock_depth == 0) state_mutex.unlock();
}

// Never destroyed, since threads may use pools while the program exits. Guarded by the StateLock.
std::list<std::function<void()>>* hooks = nullptr;

unsigned forks = 0;  // Changes only while its process has one thread.

void run_hooks_in_child() noexcept {
  ++forks;
  if (hooks != nullptr) {
    for (const auto& hook : *hooks) hook();
  }
  unlock_state();
}

// Before the program's own constructors, which may already create pools and fork.
[[gnu::constructor(101)]] void install_fork_handlers() {
  ::pthread_atfork(lock_state, unlock_state, run_hooks_in_child);
}

}  // namespace

unsigned fork_depth() noexcept { return forks; }

StateLock::StateLock() noexcept { lock_state(); }
StateLock::~StateLock() { unlock_state(); }

ForkHook::ForkHook(std::function<void()> in_child) {
  const StateLock lock;
  if (hooks == nullptr) hooks = new std::list<std::function<void()>>;
  entry_ = hooks->insert(hooks->end(), std::move(in_child));
}

ForkHook::~ForkHook() {
  const StateLock lock;
  hooks->erase(entry_);
}

}  // namespace pinpool::process
