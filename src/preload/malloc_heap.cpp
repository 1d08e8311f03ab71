#include "preload/malloc_heap.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cerrno>
#include <csignal>

#include "core/defaults.hpp"
#include "preload/direct_calls.hpp"
#include "preload/next.hpp"
#include "preload/scratch.hpp"
#include "process/log.hpp"
#include "process/switches.hpp"
#include "runtime/process_heap/process_heap.hpp"

namespace pinpool::preload {
namespace {

using runtime::ProcessHeap;

/// Threads cache shorter runs, and slabs have blocks that do not begin on a page. The extra pages
/// of a smaller request are never touched.
constexpr std::size_t shortest_block = heap::max_cached_block + 1;

constinit std::atomic<ProcessHeap*> the_heap = nullptr;
/// Lies in a page that any child finds zeroed, and that only the handlers of fork set again. A
/// child of _Fork or clone has skipped them, and must leave its parent's bookkeeping alone.
constinit bool* has_own_heap = nullptr;
constinit std::atomic<bool> has_stopped = false;
constinit thread_local bool has_copy_failed = false;
/// The dynamic loader frees a thread's variables under a lock that pthread_create takes too.
constinit core::Range loaders_code{};

/// Allocations hold this shared, and a fork exclusively: a block that was allocated after the
/// heap's copy would be missing in the child. An allocation never waits for it.
constinit pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
constexpr std::chrono::seconds longest_wait_for_gate{5};

/// Keeps what a call of the malloc family must not change: errno, and a pending cancellation. It
/// also calls nothing of the program's, which may hold any lock.
class QuietCall {
 public:
  QuietCall() noexcept = default;
  QuietCall(const QuietCall&) = delete;
  QuietCall& operator=(const QuietCall&) = delete;
  ~QuietCall() { errno = errno_; }

 private:
  int errno_ = errno;
  OwnCall own_call_;
  os::NoCancel no_cancel_;
  process::NoLogCallback no_log_callback_;
};

void tell_of_fallback(std::string_view cause) noexcept {
  static constinit std::atomic<bool> has_told = false;
  if (!has_told.exchange(true))
    process::log(LogLevel::warning, "malloc falls back to private memory: {}", cause);
}

/// A coroutine or a signal handler may fork on a stack from malloc, which its child needs at once.
/// A stack cannot be replaced while it is in use, so that is done from another. Needs `fork_gate`.
void make_own_stack_private() noexcept {
  static constinit std::span<std::byte> stack;
  static constinit std::array<std::byte, 64_KiB> other_stack{};
  stack = the_heap.load()->block_around(__builtin_frame_address(0));
  if (stack.empty()) return;
  ucontext_t here{};
  ucontext_t there{};
  ::getcontext(&there);
  ::sigfillset(&there.uc_sigmask);
  there.uc_stack = {.ss_sp = other_stack.data(), .ss_flags = 0, .ss_size = other_stack.size()};
  there.uc_link = &here;
  ::makecontext(&there, [] { make_private(stack, HasWriters::yes); }, 0);
  ::swapcontext(&here, &there);
}

void before_fork() noexcept {
  end_thread();  // Python warns of a fork in a process with threads.
  ::pthread_rwlock_wrlock(&fork_gate);
  if (the_heap != nullptr) make_own_stack_private();
}

void note_failure_of_copy() noexcept {
  has_copy_failed = the_heap != nullptr && the_heap.load()->has_copy_failed();
}

void in_parent_of_fork() noexcept {
  note_failure_of_copy();
  ::pthread_rwlock_unlock(&fork_gate);
}

void in_child_of_fork() noexcept {
  note_failure_of_copy();
  fork_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  if (has_own_heap != nullptr) *has_own_heap = true;
}

template <class Attempt>
void* try_in_heap(const Attempt& attempt) noexcept {
  ProcessHeap* const heap = the_heap;
  if (heap == nullptr || OwnCall::is_within || has_stopped || !*has_own_heap) return nullptr;
  if (process::StateLock::is_held())
    return nullptr;  // The library has called libc, which allocates.
  const QuietCall quiet;
  if (::pthread_rwlock_tryrdlock(&fork_gate) != 0) return nullptr;
  const Result<void*> block = core::guarded([&] { return attempt(*heap); });
  ::pthread_rwlock_unlock(&fork_gate);
  if (block) return *block;
  // A sandbox will refuse the next attempt too.
  if (block.status() == Status::unsupported || block.status() == Status::permission_denied)
    has_stopped = true;
  tell_of_fallback(block.error().message());
  return nullptr;
}

// After the library's other constructors, so that a fork closes the gate first.
[[gnu::constructor]] void start_serving_malloc() {
  if (has_sanitizer()) return;
  const QuietCall quiet;
  process::add_fork_handlers(before_fork, in_parent_of_fork, in_child_of_fork);
  auto page = os::Mapping::map_anonymous(os::page_size());
  if (!page || ::madvise(page->bytes().data(), os::page_size(), MADV_WIPEONFORK) != 0) return;
  has_own_heap = new (page->bytes().data()) bool(true);
  page->abandon();
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (object->l_addr == _r_debug.r_ldbase)
      loaders_code = {object->l_addr, reinterpret_cast<std::uintptr_t>(object->l_ld)};
  }
  if (const auto checked = core::guarded(check_direct_calls); !checked)
    return tell_of_fallback(checked.error().message());
  ProcessHeap::instance().serve_malloc();
  the_heap = &ProcessHeap::instance();
  constexpr std::size_t usual = defaults::process::malloc_min_size;
  const auto chosen = process::read_size("PINPOOL_MALLOC_MIN_SIZE", usual);
  if (!chosen) process::log(LogLevel::warning, "{}", chosen.error().message());
  min_size = std::max(os::page_size(), chosen.value_or(usual));
}

}  // namespace

void* try_allocate(std::size_t size, std::size_t alignment) noexcept {
  return try_in_heap(
      [=](ProcessHeap& heap) { return heap.allocate(std::max(size, shortest_block), alignment); });
}

void* try_reallocate(void* block, std::size_t size) noexcept {
  return try_in_heap(
      [=](ProcessHeap& heap) { return heap.reallocate(block, std::max(size, shortest_block)); });
}

bool try_free(void* block, const void* caller) noexcept {
  ProcessHeap* const heap = the_heap;
  if (heap == nullptr) return false;
  const Lookup lookup;
  const bool is_in_pool = heap->is_in_one_pool({static_cast<std::byte*>(block), 1});
  if (!is_in_pool && !heap->size_of(block)) return false;
  if (is_in_pool && !*has_own_heap) return true;
  const QuietCall quiet;
  using enum runtime::MayStartThreads;
  const auto call = core::Range::of({static_cast<const std::byte*>(caller), 1});
  const auto may_start = loaders_code.overlaps(call) ? no : yes;
  if (const auto freed = core::guarded([&] { return heap->free(block, may_start); }); !freed)
    process::log(LogLevel::warning, "ignored a call of free: {}", freed.error().message());
  return true;
}

std::optional<std::size_t> size_in_heap(const void* block) noexcept {
  const ProcessHeap* const heap = the_heap;
  if (heap == nullptr || !may_be_in_heap(block)) return std::nullopt;
  const Lookup lookup;
  return heap->size_of(block);
}

bool is_shared_memory(std::span<std::byte> range) noexcept {
  const ProcessHeap* const heap = the_heap;
  if (heap == nullptr || OwnCall::is_within || range.empty()) return false;
  const Lookup lookup;
  return *has_own_heap && heap->is_in_one_pool(range);
}

void zero_pages(std::span<std::byte> pages) noexcept {
  const QuietCall quiet;
  the_heap.load()->zero_pages(pages);
}

void expect_page_settings() noexcept { the_heap.load()->expect_page_settings(); }

void make_private(std::span<std::byte> pages, HasWriters has_writers) noexcept {
  stop_serving("the program has remapped a block, or uses one as a stack");
  const QuietCall quiet;
  const auto made = core::guarded([&] {
    return the_heap.load()->make_private(core::Range::of(pages), has_writers == HasWriters::yes);
  });
  if (!made) process::log(LogLevel::warning, "a block stays shared: {}", made.error().message());
}

void make_stack_private(const void* top) noexcept {
  if (the_heap == nullptr || OwnCall::is_within || !*has_own_heap) return;
  const Lookup lookup;
  const auto block = the_heap.load()->block_around(static_cast<const std::byte*>(top) - 1);
  if (!block.empty()) make_private(block, HasWriters::yes);
}

ForkWithoutHandlers::ForkWithoutHandlers(bool shares_descriptors) noexcept
    : signal_mask_(os::block_signals(os::Signals::asynchronous)),
      shares_descriptors_(shares_descriptors),
      error_(OwnCall::is_within ? EAGAIN : 0) {
  if (error_ != 0 || the_heap == nullptr || !*has_own_heap) return;
  const QuietCall quiet;
  // A signal handler may have interrupted the next allocator, for which the gate's holder waits.
  const timespec limit{.tv_sec = ::time(nullptr) + longest_wait_for_gate.count(), .tv_nsec = 0};
  has_copy_ = ::pthread_rwlock_timedwrlock(&fork_gate, &limit) == 0;
  if (!has_copy_) {
    error_ = EAGAIN;
    return;
  }
  open_scratch();
  make_own_stack_private();
  keep_scratch();
  ProcessHeap::before_fork();
  stop_filling_scratch();
  if (the_heap.load()->has_copy_failed()) error_ = ENOMEM;
}

void ForkWithoutHandlers::finish_in_parent() const noexcept {
  if (has_copy_) {
    const QuietCall quiet;
    ProcessHeap::after_fork();
    ::pthread_rwlock_unlock(&fork_gate);
  }
  os::restore_signals(signal_mask_);
}

void ForkWithoutHandlers::finish_in_child() const noexcept {
  if (has_copy_) {
    const QuietCall quiet;
    the_heap.load()->take_copies_without_handlers(shares_descriptors_);
  }
  os::restore_signals(signal_mask_);
}

bool has_private_pages() noexcept { return the_heap.load()->has_private_pages(); }

void end_thread() noexcept {
  if (the_heap == nullptr || !*has_own_heap) return;
  const QuietCall quiet;
  the_heap.load()->end_thread();
}

bool has_skipped_handlers() noexcept { return has_own_heap != nullptr && !*has_own_heap; }

void stop_serving(const char* cause) noexcept {
  const QuietCall quiet;
  has_stopped = true;
  tell_of_fallback(cause);
}

bool take_failure_of_copy() noexcept { return std::exchange(has_copy_failed, false); }

}  // namespace pinpool::preload
