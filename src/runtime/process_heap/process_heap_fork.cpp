// The part of ProcessHeap that gives a child of fork its copy.
#include "process/log.hpp"
#include "runtime/process_heap/process_heap.hpp"

namespace pinpool::runtime {

using detail::PoolState;

namespace {

// Registered after the handlers of process/fork.cpp, so that before_fork() runs before theirs and
// after_fork() after theirs.
[[gnu::constructor(104)]] void install_heap_fork_handlers() {
  process::add_fork_handlers(ProcessHeap::before_fork, ProcessHeap::after_fork,
                             ProcessHeap::after_fork);
}

}  // namespace

void ProcessHeap::before_fork() noexcept {
  growing.lock();
  if (ProcessHeap* heap = made) heap->copy_for_child();
}

void ProcessHeap::after_fork() noexcept {
  if (ProcessHeap* heap = made) heap->copies_ = {};
  growing.unlock();
}

void ProcessHeap::take_copies_without_handlers(bool shares_descriptors) noexcept {
  take_copies();
  // The files would keep the parent's pages in memory for as long as this child lives.
  if (!shares_descriptors) {
    for (const auto& pool : pools()) pool->source().close_files();
  }
  count_ = 0;
  keeps_copies_ = true;
  growing.unlock();
}

const HeapCopy* ProcessHeap::copy_with(const void* block) const noexcept {
  for (const HeapCopy& copy : inherited_) {
    if (copy.size_of(block)) return &copy;
  }
  for (const auto& copy : std::span(copies_).first(keeps_copies_ ? most_pools : 0)) {
    if (copy && copy->size_of(block)) return &*copy;
  }
  return nullptr;
}

void ProcessHeap::copy_for_child() noexcept {
  has_copy_failed_ = false;
  for (std::size_t index = 0; index < count_; ++index) {
    auto copy = core::guarded(
        [&] { return HeapCopy::of(*pools_[index], has_page_settings_, private_pages_); });
    if (copy) {
      copies_[index] = std::move(*copy);
    } else {
      has_copy_failed_ = true;
      process::log(LogLevel::warning, "a child of fork cannot touch the process heap: {}",
                   copy.error().message());
    }
  }
}

void ProcessHeap::take_copies() noexcept {
  for (std::size_t index = 0; index < count_; ++index) {
    PoolState& pool = *pools_[index];
    pool.heap().shadow().unpoison(0, pool.heap().size());
    if (std::optional<HeapCopy>& copy = copies_[index]) {
      copy->install(pool.open_pool().facts().reserved);
    } else {
      // The copy failed. A fork cannot be made to fail from here, and the child must not touch
      // the parent's memory.
      os::make_inaccessible(pool.open_pool().facts().reserved.bytes());
    }
    pool.source().payload().abandon_addresses();
  }
}

void ProcessHeap::leave_parents_pools() noexcept {
  options_.name = std::nullopt;
  for (const auto& pool : pools()) pool->withdraw();
  count_ = 0;
  pools_ = {};
  private_pages_ = {};
  // If this fails, the blocks merely cannot be freed.
  (void)core::guarded([this]() -> Result<> {
    for (auto& copy : copies_) {
      if (copy) inherited_.push_back(std::move(*copy));
    }
    return {};
  });
}

}  // namespace pinpool::runtime
