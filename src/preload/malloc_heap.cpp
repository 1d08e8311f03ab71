#include "preload/malloc_heap.hpp"

#include <link.h>
#include <pthread.h>
#include <sys/mman.h>

#include "core/defaults.hpp"
#include "preload/direct_calls.hpp"
#include "preload/heap_forks.hpp"
#include "preload/heap_state.hpp"
#include "preload/next.hpp"
#include "process/log.hpp"
#include "process/switches.hpp"
#include "runtime/process_heap/process_heap.hpp"

namespace pinpool::preload {
namespace {

using runtime::ProcessHeap;

/// Threads cache shorter runs, and slabs have blocks that do not begin on a page. The extra pages
/// of a smaller request are never touched.
constexpr std::size_t shortest_block = heap::max_cached_block + 1;

constinit std::atomic<bool> has_stopped = false;
/// The dynamic loader frees a thread's variables under a lock that pthread_create takes too.
constinit core::Range loaders_code{};

void tell_of_fallback(std::string_view cause) noexcept {
  static constinit std::atomic<bool> has_told = false;
  if (!has_told.exchange(true))
    process::log(LogLevel::warning, "malloc falls back to private memory: {}", cause);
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
  add_heap_fork_handlers();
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
  const HeapLookup lookup;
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
  const HeapLookup lookup;
  return heap->size_of(block);
}

bool is_shared_memory(std::span<std::byte> range) noexcept {
  const ProcessHeap* const heap = the_heap;
  if (heap == nullptr || OwnCall::is_within || range.empty()) return false;
  const HeapLookup lookup;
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
  const HeapLookup lookup;
  const auto block = the_heap.load()->block_around(static_cast<const std::byte*>(top) - 1);
  if (!block.empty()) make_private(block, HasWriters::yes);
}

bool has_private_pages() noexcept { return the_heap.load()->has_private_pages(); }

void end_thread() noexcept {
  if (the_heap == nullptr || !*has_own_heap) return;
  const QuietCall quiet;
  the_heap.load()->end_thread();
}

void stop_serving(const char* cause) noexcept {
  const QuietCall quiet;
  has_stopped = true;
  tell_of_fallback(cause);
}

}  // namespace pinpool::preload
