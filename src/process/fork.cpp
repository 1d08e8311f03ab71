#include "process/fork.hpp"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>

#include <mutex>

namespace pinpool::process {
namespace {

// Not a recursive_mutex: that knows its holder by a thread id, which changes in the child.
std::mutex state_mutex;
thread_local unsigned lock_depth = 0;

// The log's sink and close() run under the lock, also in destructors.
int holders_cancel_state = PTHREAD_CANCEL_ENABLE;

void lock_state() noexcept {
  if (lock_depth++ != 0) return;
  state_mutex.lock();
  ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holders_cancel_state);
}

void unlock_state() noexcept {
  if (--lock_depth != 0) return;
  ::pthread_setcancelstate(holders_cancel_state, nullptr);
  state_mutex.unlock();
}

// Never destroyed, since threads may use pools while the program exits. Guarded by the StateLock.
std::list<ForkHook::Entry>* hooks = nullptr;

unsigned forks = 0;  // Changes only while its process has one thread.

void run_hooks(ForkStage stage) noexcept {
  if (hooks == nullptr) return;
  for (const ForkHook::Entry& hook : *hooks) {
    if (hook.stage == stage) hook.action();
  }
}

void before_fork() noexcept {
  lock_state();
  run_hooks(ForkStage::before);
}

void in_child_of_fork() noexcept {
  ++forks;
  run_hooks(ForkStage::in_child);
  run_hooks(ForkStage::child_ready);
  unlock_state();
}

/// The library's threads and thread keys outlast a dlclose, so its code must too, also where that
/// is part of a plug-in that has linked the archive.
void stay_loaded() noexcept {
  Dl_info symbol{};
  link_map* object = nullptr;
  if (::dladdr1(&forks, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return;
  const bool is_program = object->l_name[0] == '\0';
  if (!is_program) ::dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

// Before the program's own constructors, which may already create pools and fork.
[[gnu::constructor(102)]] void install_fork_handlers() {
  stay_loaded();
  ::pthread_atfork(before_fork, unlock_state, in_child_of_fork);
}

}  // namespace

unsigned fork_depth() noexcept { return forks; }

StateLock::StateLock() noexcept { lock_state(); }
StateLock::~StateLock() { unlock_state(); }

ForkHook::ForkHook(std::function<void()> action, ForkStage stage) {
  const StateLock lock;
  if (hooks == nullptr) hooks = new std::list<ForkHook::Entry>;
  entry_ = hooks->insert(hooks->end(), {std::move(action), stage});
}

ForkHook::~ForkHook() {
  const StateLock lock;
  hooks->erase(entry_);
}

}  // namespace pinpool::process
