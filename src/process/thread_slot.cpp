#include "process/thread_slot.hpp"

#include <pthread.h>

#include <bitset>
#include <list>
#include <utility>

#include "core/error.hpp"

namespace pinpool::process {
namespace {

constinit ThreadTable empty_table{};

void retire(ThreadValue*& value) noexcept {
  ThreadValue* taken = std::exchange(value, nullptr);
  if (taken == nullptr) return;
  taken->retire();
  taken->discard();
}

/// Guarded by the StateLock, except that a thread reads its own table without it.
struct Registry {
  pthread_key_t exit_key{};
  std::bitset<max_thread_slots> taken;
  std::list<ThreadTable> tables;
  ForkHook forget_values{[this] {
    for (const ThreadTable& table : tables) {
      for (ThreadValue* value : table) {
        if (value != nullptr) value->discard();
      }
    }
    tables.clear();
    thread_table = &empty_table;
  }};
};

// Never destroyed, since threads may exit while the program does.
Registry* registry = nullptr;

void on_thread_exit(void* /*table*/) noexcept {
  const StateLock lock;
  ThreadTable* mine = std::exchange(thread_table, &empty_table);
  if (mine == &empty_table) return;
  for (ThreadValue*& value : *mine) retire(value);
  registry->tables.remove_if([mine](const ThreadTable& table) { return &table == mine; });
}

}  // namespace

constinit thread_local ThreadTable* thread_table [[gnu::tls_model("initial-exec")]] = &empty_table;

Result<> ThreadSlot::open() {
  const StateLock lock;
  if (registry == nullptr) {
    auto created = std::make_unique<Registry>();
    if (const int error = ::pthread_key_create(&created->exit_key, on_thread_exit); error != 0) {
      return core::fail_system(error, "cannot create a thread key");
    }
    registry = created.release();
  }
  for (std::size_t index = 0; index < max_thread_slots; ++index) {
    if (registry->taken[index]) continue;
    registry->taken[index] = true;
    index_ = index;
    return {};
  }
  return core::fail(Status::limit_reached,
                    "this process has {} pools, caches and attachments open, which is the limit",
                    max_thread_slots);
}

void ThreadSlot::close() noexcept {
  if (index_ == max_thread_slots) return;
  const StateLock lock;
  for (ThreadTable& table : registry->tables) retire(table[index_]);
  registry->taken[std::exchange(index_, max_thread_slots)] = false;
}

Result<> ThreadSlot::set(ThreadValue& value) const {
  const StateLock lock;
  if (thread_table == &empty_table) {
    // Any value but null makes the key's destructor run, also if another one has led us here.
    if (const int error = ::pthread_setspecific(registry->exit_key, registry); error != 0) {
      return core::fail_system(error, "cannot register this thread");
    }
    thread_table = &registry->tables.emplace_back();
  }
  (*thread_table)[index_] = &value;
  return {};
}

}  // namespace pinpool::process
