// The process heap: a few pools of one member, each larger than the last.

#include <pinpool/process_heap.hpp>

#include <sys/resource.h>

#include <cstring>
#include <map>

#include "pool/opening.hpp"
#include "process/chore.hpp"
#include "process/log.hpp"
#include "runtime/heap_copy.hpp"

namespace pinpool::runtime {
namespace {

using detail::PoolState;
using process::ForkStage;

class ProcessHeap {
 public:
  /// Never destroyed, since programs free memory in their own destructors.
  static ProcessHeap& instance() {
    static std::atomic<ProcessHeap*> made = nullptr;
    if (made == nullptr) {
      const process::StateLock lock;  // A fork must not find it half made.
      if (made == nullptr) made = new ProcessHeap;
    }
    return *made;
  }

  Result<> set_options(const PoolOptions& options) {
    if (options.kind != PoolKind::shared || options.restore) {
      return core::fail_literal(Status::invalid_argument,
                                "the process heap cannot have a kind of its own, or restore");
    }
    PINPOOL_TRY(pool::Plan::from(options));
    const std::lock_guard growing(growing_);
    if (count_ != 0) {
      return core::fail_literal(Status::busy,
                                "the process heap is in use; set its options before it allocates");
    }
    PoolOptions copy = options;
    const process::StateLock lock;
    options_ = std::move(copy);
    return {};
  }

  Result<void*> allocate(std::size_t size, std::size_t alignment) {
    for (;;) {
      const std::size_t count = count_;
      // A pool takes long to fail, and the newest has the most room.
      for (std::size_t index = count; index-- > 0;) {
        PoolState& pool = *pools_[index];
        if (size > room_in(pool)) continue;
        auto block = pool.allocate_block(size, alignment, heap::Lifetime::raw);
        if (block || block.status() == Status::invalid_argument) return block;
      }
      const std::lock_guard growing(growing_);
      if (count == count_) return add_pool_for(size, alignment);
    }
  }

  Result<void*> reallocate(void* block, std::size_t size) {
    if (block == nullptr) return allocate(size, 0);
    PoolState* const pool = pool_of(block);
    const auto old_size = pool != nullptr ? pool->heap().block_size(block) : inherited_size(block);
    PINPOOL_TRY(old_size);
    if (pool != nullptr && size <= *old_size + room_in(*pool)) {
      if (auto changed = pool->reallocate_block(block, size)) {
        note_freed(*changed == block ? *old_size - std::min(size, *old_size) : *old_size);
        return changed;
      }
    }
    auto moved = allocate(size, 0);
    PINPOOL_TRY(moved);
    if (pool != nullptr) pool->heap().shadow().show(pool->heap().offset_of(block), *old_size);
    std::memcpy(*moved, block, std::min(size, *old_size));
    PINPOOL_TRY(free(block));
    return moved;
  }

  Result<> free(void* block) {
    PoolState* const pool = pool_of(block);
    if (pool == nullptr) return free_inherited(block);
    const auto size = pool->heap().block_size(block);
    PINPOOL_TRY(pool->free_block(block));
    note_freed(size.value_or(0));
    return {};
  }

 private:
  static constexpr std::size_t most_pools = 24;
  static constexpr std::size_t first_reserve = 64_MiB;
  static constexpr std::size_t growth_factor = 4;
  /// Touching a page anew takes long, so freed memory stays for a while, and this much for ever.
  static constexpr std::size_t kept_bytes = 2_MiB;
  static constexpr std::chrono::milliseconds keeping_time{300};

  static std::size_t room_in(PoolState& pool) noexcept {
    // A small block may fit into a slab that is counted as in use.
    return pool.heap().max_size() + 16_KiB -
           heap::bytes_of(pool.heap().tables().header->in_use_pages);
  }

  static std::size_t limit_of(int resource) noexcept {
    rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
    ::getrlimit(resource, &limit);
    return limit.rlim_cur;
  }

  [[nodiscard]] PoolState* pool_of(const void* block) const noexcept {
    for (const auto& pool : std::span(pools_).first(count_)) {
      if (pool->heap().offset_of(block) < pool->heap().max_size()) return pool.get();
    }
    return nullptr;
  }

  /// Of the next pool. A pool keeps its addresses, so under `ulimit -v` most are left to malloc.
  [[nodiscard]] Result<std::size_t> choose_reserve(std::size_t needed) const {
    const auto memory = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) * os::page_size();
    const std::size_t max_size = options_.max_size.value_or(std::max(
        std::min(growth_factor * memory, limit_of(RLIMIT_AS) / 4), options_.size.value_or(0)));
    std::size_t left = max_size;
    std::size_t usual = first_reserve;
    for (const auto& pool : std::span(pools_).first(count_)) {
      left -= std::min(left, pool->heap().max_size());
      usual = std::max(usual, std::min(growth_factor * pool->heap().max_size(), memory));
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

  /// Allocates before others can, so that the pool is never made in vain.
  Result<void*> add_pool_for(std::size_t size, std::size_t alignment) {
    PoolOptions options = options_;
    if (count_ != 0) options.name = std::nullopt;
    const std::size_t first_size = count_ == 0 ? options.size.value_or(0) : 0;
    const std::size_t with_red_zone = std::max(size, size + heap::Shadow::red_zone);
    const auto reserve = choose_reserve(std::max({with_red_zone, alignment, first_size, 256_KiB}));
    PINPOOL_TRY(reserve);
    options.max_size = *reserve;
    options.size = first_size != 0 ? first_size : std::min(2_MiB, *reserve);
    PINPOOL_TRY(trimming_.start([this] { trim(); }));
    auto pool = pool::create_for_process_heap(options);
    PINPOOL_TRY(pool);
    auto block = (*pool)->allocate_block(size, alignment, heap::Lifetime::raw);
    PINPOOL_TRY(block);
    (*pool)->serves_hints = false;
    (*pool)->enroll();
    const process::StateLock lock;
    pools_[count_] = std::move(*pool);
    ++count_;
    return block;
  }

  void note_freed(std::size_t size) noexcept {
    if ((freed_ += size) >= kept_bytes) trimming_.request(keeping_time);
  }

  void trim() {
    freed_ = 0;
    // A pool that fails keeps its pages until the next time.
    for (const auto& pool : std::span(pools_).first(count_)) (void)pool->caretaker().trim();
  }

  [[nodiscard]] Result<std::size_t> inherited_size(const void* block) const {
    const process::StateLock lock;
    if (const auto found = inherited_.find(block); found != inherited_.end()) return found->second;
    return core::fail(Status::not_found, "{} is no block of the process heap", block);
  }

  Result<> free_inherited(void* block) {
    const process::StateLock lock;
    const auto size = inherited_size(block);
    PINPOOL_TRY(size);
    inherited_.erase(block);
    const core::Range bytes = core::Range::of({static_cast<std::byte*>(block), *size});
    const core::Range pages{core::round_up(bytes.begin, os::page_size()),
                            core::round_down(bytes.end, os::page_size())};
    if (pages.begin < pages.end) os::forget_pages(pages.bytes());
    return {};
  }

  void copy_for_child() noexcept {
    for (std::size_t index = 0; index < count_; ++index) {
      auto copy = core::guarded([&] { return HeapCopy::of(*pools_[index]); });
      if (copy) {
        copies_[index] = std::move(*copy);
      } else {
        process::log(LogLevel::warning, "a child of fork cannot touch the process heap: {}",
                     copy.error().message());
      }
    }
  }

  void take_copies() noexcept {
    for (std::size_t index = 0; index < count_; ++index) {
      PoolState& pool = *pools_[index];
      if (std::optional<HeapCopy>& copy = copies_[index]; copy && copy->install(pool)) continue;
      // A fork cannot be made to fail from here, and the parent's bytes are not the child's.
      os::make_inaccessible({pool.heap().base(), pool.heap().size()});
      pool.source().payload().leave_mapped(pool.heap().size());
    }
  }

  /// Only once the pools' own hooks have run.
  void leave_parents_pools() noexcept {
    process::abandon(growing_);
    options_.name = std::nullopt;
    (void)core::guarded([this]() -> Result<> {
      for (const auto& copy : copies_) {
        if (!copy) continue;
        for (const core::Range block : copy->blocks())
          inherited_[block.bytes().data()] = block.size();
      }
      return {};
    });
    count_ = 0;
    pools_ = {};
    copies_ = {};
  }

  std::mutex growing_;  // A fork does not take it.
  PoolOptions options_;
  // These two change under the StateLock, and are read without it.
  std::array<std::shared_ptr<PoolState>, most_pools> pools_;
  std::atomic<std::size_t> count_ = 0;
  std::atomic<std::size_t> freed_ = 0;  // since the last trim
  process::Chore trimming_;
  // Under the StateLock. An ancestor's blocks are private memory here, and are not used again.
  std::map<const void*, std::size_t> inherited_;
  std::array<std::optional<HeapCopy>, most_pools> copies_;  // during a fork
  process::ForkHook before_fork_{[this] { copy_for_child(); }, ForkStage::before};
  process::ForkHook in_parent_{[this] { copies_ = {}; }, ForkStage::in_parent};
  process::ForkHook in_child_{[this] { take_copies(); }};
  process::ForkHook child_ready_{[this] { leave_parents_pools(); }, ForkStage::child_ready};
};

}  // namespace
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
