// The part of ProcessHeap that allocates and frees, and the public calls.
#include "runtime/process_heap/process_heap.hpp"

#include <pinpool/process_heap.hpp>

#include <sys/resource.h>

#include <cstring>

#include "pool/opening/opening.hpp"
#include "pool/options/resolved_options.hpp"

namespace pinpool::runtime {
namespace {

using detail::PoolState;

constexpr std::size_t first_reserve = 64_MiB;
constexpr std::size_t growth_factor = 4;

/// An upper bound on the size of a block that the pool could still allocate.
std::size_t room_in(PoolState& pool) noexcept {
  // A small block may fit into a slab that is counted as in use.
  return pool.heap().max_size() + 16_KiB -
         heap::bytes_of(pool.heap().tables().header->in_use_pages);
}

std::size_t limit_of(int resource) noexcept {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  ::getrlimit(resource, &limit);
  return limit.rlim_cur;
}

/// Grows the pool if only its end keeps a large block from growing in place to `size`.
void grow_behind(heap::Heap& heap, const void* block, std::size_t size) {
  const heap::Tables& tables = heap.tables();
  const heap::BlockLocation location = heap::locate(tables, heap.offset_of(block));
  const std::size_t end = core::round_up(location.offset + size, tables.geometry.granule);
  if (!location || !location.is_large() || end <= heap.size() || end > heap.max_size()) return;
  // Without the heap's lock this is a guess, and a wrong one only costs a copy or a growth.
  heap::RunId next = heap::read(location.run->right);
  if (next != heap::no_run && is_free(tables.runs[next]))
    next = heap::read(tables.runs[next].right);
  if (next == heap::no_run) (void)heap.residency().grow_to(end);
}

core::Failure no_block_at(const void* address) {
  return core::fail(Status::not_found, "{} is no block of the process heap", address);
}

}  // namespace

ProcessHeap& ProcessHeap::instance() {
  if (made == nullptr) {
    const process::StateLock lock;  // A fork must not find it half made.
    if (made == nullptr) made = new ProcessHeap;
  }
  return *made;
}

Result<> ProcessHeap::set_options(const PoolOptions& options) {
  if (options.kind != PoolKind::shared || options.restore) {
    return core::fail_literal(Status::invalid_argument,
                              "the process heap cannot have a kind of its own, or restore");
  }
  PINPOOL_TRY(pool::ResolvedOptions::from(options));
  const std::lock_guard no_growth(growing);
  if (count_ != 0) {
    return core::fail_literal(Status::busy,
                              "the process heap is in use; set its options before it allocates");
  }
  PoolOptions copy = options;
  const process::StateLock lock;
  options_ = std::move(copy);
  return {};
}

Result<void*> ProcessHeap::allocate_in_any_pool(std::size_t size, std::size_t alignment) {
  for (;;) {
    const std::size_t count = count_;
    // A failed allocation is slow, so the pool that served last is tried first.
    const std::size_t first = last_served_;
    for (std::size_t turn = 0; turn < count; ++turn) {
      const std::size_t index = (first + turn) % count;
      if (size > room_in(*pools_[index])) continue;
      auto block = pools_[index]->allocate_block(size, alignment, heap::Lifetime::raw);
      if (!block) continue;
      if (turn != 0) last_served_ = index;
      return block;
    }
    const std::lock_guard no_growth(growing);
    if (count == count_) return add_pool_for(size, alignment);
  }
}

Result<void*> ProcessHeap::allocate(std::size_t size, std::size_t alignment) {
  PINPOOL_TRY(heap::check_alignment(alignment));
  auto block = allocate_in_any_pool(size, alignment);
  if (block) trimmer_.note_allocated({static_cast<std::byte*>(*block), size});
  return block;
}

Result<void*> ProcessHeap::reallocate(void* block, std::size_t size) {
  if (block == nullptr) return allocate(size, 0);
  PoolState* const pool = pool_of(block);
  if (pool != nullptr) PINPOOL_TRY(pool->heap().block_size(block));
  const auto old_size = size_of(block);
  if (!old_size) return no_block_at(block);
  undo_page_settings(block, *old_size);
  if (pool != nullptr && size <= *old_size + room_in(*pool)) {
    grow_behind(pool->heap(), block, size);
    if (auto changed = pool->reallocate_block(block, size)) {
      const std::size_t kept = *changed == block ? std::min(size, *old_size) : 0;
      trimmer_.note_allocated({static_cast<std::byte*>(*changed) + kept, size - kept});
      trimmer_.note_freed(*old_size - kept);
      return changed;
    }
  }
  auto moved = allocate(size, 0);
  PINPOOL_TRY(moved);
  if (pool != nullptr) pool->heap().shadow().unpoison(pool->heap().offset_of(block), *old_size);
  std::memcpy(*moved, block, std::min(size, *old_size));
  PINPOOL_TRY(free(block));
  return moved;
}

Result<> ProcessHeap::free(void* block, MayStartThreads may_start) {
  PoolState* const pool = pool_of(block);
  if (pool == nullptr) return free_inherited(block);
  const std::size_t size = size_of(block).value_or(0);
  if (has_private_pages_ &&
      retire_if_private(*pool, core::Range::of({static_cast<std::byte*>(block), size})))
    return {};
  undo_page_settings(block, size);
  PINPOOL_TRY(pool->free_block(block));
  trimmer_.note_freed(size, may_start);
  return {};
}

Result<> ProcessHeap::free_inherited(void* block) {
  auto* const copy = const_cast<HeapCopy*>(copy_with(block));
  if (copy != nullptr && copy->free(block)) return {};
  return no_block_at(block);
}

std::optional<std::size_t> ProcessHeap::size_of(const void* block) const noexcept {
  if (PoolState* const pool = pool_of(block)) {
    const auto [location, state] =
        heap::observe(pool->heap().tables(), pool->heap().offset_of(block));
    return heap::is_live(state) ? std::optional(location.size) : std::nullopt;
  }
  const HeapCopy* const copy = copy_with(block);
  return copy != nullptr ? copy->size_of(block) : std::nullopt;
}

PoolState* ProcessHeap::pool_of(const void* block) const noexcept {
  for (const auto& pool : pools()) {
    if (pool->heap().offset_of(block) < pool->heap().max_size()) return pool.get();
  }
  return nullptr;
}

Result<std::size_t> ProcessHeap::choose_reserve(std::size_t needed) const {
  const auto memory = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) * os::page_size();
  const std::size_t max_size = options_.max_size.value_or(std::max(
      std::min(growth_factor * memory, limit_of(RLIMIT_AS) / 4), options_.size.value_or(0)));
  std::size_t left = max_size;
  std::size_t usual = first_reserve;
  for (const auto& pool : pools()) {
    // A pool whose file the program has closed cannot grow, so only its present size counts.
    const bool is_closed = pool->source().files().payload.get() < 0;
    const std::size_t size = is_closed ? pool->heap().size() : pool->heap().max_size();
    left -= std::min(left, size);
    usual = std::max(usual, std::min(growth_factor * size, memory));
  }
  const auto refuse = [&](const std::string& cause) {
    return core::fail(Status::out_of_memory, "the process heap cannot grow by {}: {}",
                      core::size_text(needed), cause);
  };
  const std::size_t file_limit = core::round_down(limit_of(RLIMIT_FSIZE), os::page_size());
  if (needed > memory) return refuse("this host has " + core::size_text(memory));
  if (needed > file_limit) return refuse("`ulimit -f` is " + core::size_text(file_limit));
  if (needed > left) {
    return refuse(core::format("its max_size is {}{}", core::size_text(max_size),
                               options_.max_size ? "" : "; set that, or raise `ulimit -v`"));
  }
  if (count_ == most_pools) return refuse(core::format("it has {} pools", most_pools));
  return std::min({std::max(usual, needed), left, file_limit});
}

Result<void*> ProcessHeap::add_pool_for(std::size_t size, std::size_t alignment) {
  PINPOOL_ASSERT(core::holds(core::LockRank::heap_growth));
  PoolOptions options = options_;
  if (count_ != 0) options.name = std::nullopt;
  const std::size_t first_size = count_ == 0 ? options.size.value_or(0) : 0;
  const std::size_t with_redzone = std::max(size, size + heap::Shadow::redzone);
  const auto reserve = choose_reserve(std::max({with_redzone, alignment, first_size, 256_KiB}));
  PINPOOL_TRY(reserve);
  options.max_size = *reserve;
  options.size = first_size != 0 ? first_size : std::min(2_MiB, *reserve);
  // A program that gets the heap unasked must keep all its descriptors.
  os::guards_beyond_limit = serves_malloc_ && os::closefrom_witness == nullptr;
  auto pool = core::guarded([&] { return pool::create_for_process_heap(options); });
  os::guards_beyond_limit = false;
  PINPOOL_TRY(pool);
  // A child that skips the handlers of fork would otherwise write to its parent's blocks.
  if (serves_malloc_) os::keep_from_children((*pool)->open_pool().facts().reserved.bytes());
  PINPOOL_TRY(trimmer_.serve(**pool));
  auto block = (*pool)->allocate_block(size, alignment, heap::Lifetime::raw);
  PINPOOL_TRY(block);
  (*pool)->set_serves_hints(false);
  (*pool)->enroll();
  const process::StateLock lock;
  pools_[count_] = std::move(*pool);
  last_served_ = count_++;
  return block;
}

}  // namespace pinpool::runtime

namespace pinpool::process_heap {

using runtime::ProcessHeap;

Result<> set_options(const PoolOptions& options) noexcept {
  return core::guarded([&] { return ProcessHeap::instance().set_options(options); });
}

Result<void*> allocate(std::size_t size, std::size_t alignment) noexcept {
  return core::guarded([&] { return ProcessHeap::instance().allocate(size, alignment); });
}

Result<void*> reallocate(void* block, std::size_t size) noexcept {
  return core::guarded([&] { return ProcessHeap::instance().reallocate(block, size); });
}

Result<> free(void* block) noexcept {
  if (block == nullptr) return {};
  return core::guarded([&] { return ProcessHeap::instance().free(block); });
}

}  // namespace pinpool::process_heap
