// The half of Heap that allocates and reallocates. heap_blocks.cpp has the calls on live blocks.
#include "heap/heap.hpp"

#include <limits>
#include <optional>

#include "core/error.hpp"
#include "os/thread.hpp"

namespace pinpool::heap {

using core::fail;
using core::size_text;
using Resize = CentralHeap::Resize;

constexpr Timeout slab_lock_timeout = std::chrono::milliseconds(5);
/// Under back-pressure memory comes free sooner than this, so Upkeep::make_room() need not disturb
/// the other members.
constexpr Timeout wait_before_making_room = std::chrono::milliseconds(5);
constexpr Timeout pause_between_makings_of_room = std::chrono::milliseconds(100);

namespace {

bool lacks_room(const Result<void*>& block) noexcept {
  return block ? *block == nullptr : block.status() == Status::out_of_memory;
}

}  // namespace

Heap::Heap(const Tables& tables, std::byte* base, core::Range window, bool is_host_memory,
           Members& members, Backing& backing, Upkeep upkeep)
    : upkeep_(std::move(upkeep)),
      central_(tables, reinterpret_cast<std::uintptr_t>(base), members, backing),
      residency_(central_, upkeep_),
      base_(base),
      shadow_(base, is_host_memory && window.size() == 0) {
  if (window.size() == 0) return;
  lead_ = offset_of(window.bytes().data());
  unusable_ = tables.geometry.max_size - window.size();
  exact_blocks_ = std::make_unique<ExactBlocks>(central_, window.begin - lead_,
                                                core::Range{lead_, lead_ + window.size()});
  central_.set_exact_blocks(*exact_blocks_);
}

std::size_t Heap::base_alignment(const Geometry& geometry) noexcept {
  return std::max(std::bit_floor(geometry.max_size), bytes_of(region_pages));
}

inline Result<> Heap::check_request(std::size_t size, std::size_t alignment) const {
  const Geometry& geometry = tables().geometry;
  if (alignment == 0 && size <= max_size()) [[likely]] {
    return {};
  }
  PINPOOL_TRY(check_alignment(alignment));
  if (alignment > base_alignment(geometry)) {
    return fail(Status::invalid_argument,
                "cannot allocate: alignment {} exceeds the {} that a pool with max_size {} offers",
                size_text(alignment), size_text(base_alignment(geometry)),
                size_text(geometry.max_size));
  }
  if (size > std::numeric_limits<std::ptrdiff_t>::max()) {
    return fail(Status::invalid_argument,
                "cannot allocate {} bytes: the size overflows; was it negative?", size);
  }
  if (size > max_size()) {
    return fail(Status::out_of_memory, "cannot allocate {}: the pool's max_size is {}",
                size_text(size), size_text(max_size()));
  }
  return {};
}

tl::unexpected<Error> Heap::exhausted(const Order& order) {
  std::size_t longest = 0;
  if (const auto guard = central_.lock()) {
    longest = std::max(bytes_of(central_.runs().longest()),
                       exact_blocks_ ? exact_blocks_->longest_gap() : 0);
  }
  if (exact_blocks_) {
    return fail(
        Status::out_of_memory,
        "cannot allocate {} aligned to {}: the window has {}, {} is in use and the longest "
        "free run is {}; free blocks{}",
        size_text(order.size), size_text(order.alignment != 0 ? order.alignment : min_alignment),
        size_text(max_size()), size_text(exact_blocks_->use().now), size_text(longest),
        longest >= order.size ? ", or ask for a smaller alignment or a larger piece_size" : "");
  }
  const std::size_t limit = residency_.limit_for_waiters(order.size, order.urgency);
  return fail(
      Status::out_of_memory,
      "cannot allocate {}{}: the pool has {} (max_size {}), {} is in use and the longest "
      "free run is {}; {}{}{}",
      size_text(order.size),
      order.alignment > page_size ? " aligned to " + size_text(order.alignment) : "",
      size_text(size()), size_text(tables().geometry.max_size),
      size_text(bytes_of(tables().header->in_use_pages)), size_text(longest), upkeep_.explain_use(),
      limit < max_size() ? "; a call that can wait stops growing the pool at " + size_text(limit) +
                               ", so give it a size or a larger soft_limit"
                         : "",
      shadow_.is_on()
          ? " (for AddressSanitizer each block is 16 B longer; PINPOOL_ASAN=off ends that)"
          : "");
}

Result<ThreadCache*> Heap::thread_cache() {
  PINPOOL_ASSERT(process::this_thread.slow_path_depth != 0);
  if (ThreadCache* cache = ThreadCache::in_slot(slot_.index())) return cache;
  const process::StateLock lock;
  // ThreadSlot::revoke() may have hidden the cache for a moment.
  if (ThreadCache* cache = ThreadCache::in_slot(slot_.index())) return cache;
  const MemberIndex self = central_.members().own_index();
  auto cache =
      std::make_unique<ThreadCache>(central_, base_, make_slab_owner(self, ++last_thread_serial_));
  cache->set_refuses_frees(defers_frees());
  PINPOOL_TRY(slot_.set(*cache));
  caching_members().set(self);
  return cache.release();
}

void Heap::set_defers_frees(bool defers) noexcept {
  const process::StateLock lock;
  defers_frees_ = defers;
  slot_.for_each([defers](process::ThreadValue& cache) {
    static_cast<ThreadCache&>(cache).set_refuses_frees(defers);
  });
}

Result<> Heap::flush_caches(Urgency urgency) {
  {
    const process::SlowPathGuard guard;
    if (ThreadCache* cache = ThreadCache::in_slot(slot_.index())) cache->retire();
  }
  return upkeep_.release_departed(urgency == Urgency::at_once);
}

void Heap::revoke_thread_caches() noexcept {
  const MemberIndex self = central_.members().own_index();
  const std::uint64_t serial = last_thread_serial_;
  if (!caching_members().test(self)) return;
  const bool has_revoked_all = slot_.revoke();
  central_.room_waiters().notify();
  if (!has_revoked_all) return;
  const process::StateLock lock;
  if (last_thread_serial_ == serial) caching_members().clear(self);
}

Result<Run*> Heap::grow_and_retry(RunRequest request, Urgency urgency,
                                  const std::function<Result<Run*>()>& attempt) {
  // If a stopped member makes the flush fail, growing may still satisfy the request.
  auto flushed = flush_caches(urgency);
  Result<Run*> run;
  while ((run = attempt()) && *run == nullptr) {
    auto grown = residency_.grow_for(request, urgency);
    PINPOOL_TRY(grown);
    if (*grown) continue;
    PINPOOL_TRY(flushed);
    break;
  }
  return run;
}

Result<Run*> Heap::obtain_slab(ThreadCache& cache, unsigned size_class) {
  if (Run* adopted = cache.adopt_slab(size_class)) return adopted;
  return central_.create_slab(size_class, cache.slab_pages(size_class), cache.slab_owner(),
                              slab_lock_timeout);
}

Result<> Heap::give_slab_to(Run& slab, ThreadCache& cache) noexcept {
  // An adopted slab needs this too: its creator may have died before committing its pages.
  auto present = residency_.make_present(slab);
  if (present) {
    cache.add_slab(slab);
  } else {
    central_.disown(slab);
  }
  return present;
}

void Heap::add_spare_slab(ThreadCache& cache, unsigned size_class) {
  // The thread already has a free block, so a spare slab is not worth waiting for a lock.
  const Header& header = *tables().header;
  if (header.run_lock.holder() != no_member || header.commit_lock.holder() != no_member) return;
  if (Run* slab = obtain_slab(cache, size_class).value_or(nullptr))
    (void)give_slab_to(*slab, cache);
}

Result<void*> Heap::allocate_small(unsigned size_class, const Order& order) {
  const process::SlowPathGuard guard;
  auto attached = thread_cache();
  PINPOOL_TRY(attached);
  ThreadCache& cache = **attached;
  const std::size_t size = class_sizes[size_class];
  const MemberLock& lock = tables().header->run_lock;
  const Timeout stall_timeout = central_.members().stall_timeout();
  std::optional<MemberLock::StallTimer> stall_timer;
  for (;;) {
    if (void* block = cache.pop(size_class, order.lifetime)) return block;
    if (cache.collect_remote_frees(size_class)) {
      if (cache.wants_spare_slab(size_class)) add_spare_slab(cache, size_class);
      continue;
    }
    cache.make_room(size_class);
    const auto attempt = [&] { return obtain_slab(cache, size_class); };
    auto slab = attempt();
    if (slab == nullptr) slab = grow_and_retry({pages_for(size)}, order.urgency, attempt);
    // While a stopped member holds run_lock, a block of this class may come free, so keep trying.
    if (slab.status() == Status::timed_out) {
      if (!stall_timer) stall_timer.emplace(lock, stall_timeout);
      if (!stall_timer->is_exhausted()) continue;
      if (lock.holder() != no_member) return lock.stalled(run_lock_subject, stall_timeout);
    }
    PINPOOL_TRY(slab);
    if (*slab == nullptr) return nullptr;
    PINPOOL_TRY(give_slab_to(**slab, cache));
  }
}

inline Result<void*> Heap::allocate_run(RunRequest request, const Order& order) {
  const Lifetime lifetime = order.lifetime;
  auto run = central_.allocate_run(request, lifetime);
  if (run && *run == nullptr) [[unlikely]] {
    run = grow_and_retry(request, order.urgency,
                         [=, this] { return central_.allocate_run(request, lifetime); });
  }
  PINPOOL_TRY(run);
  if (*run == nullptr) return nullptr;
  const std::uint64_t offset = bytes_of(read((*run)->first));
  auto present = residency_.make_present(**run);
  if (!present) free_without_poisoning(base_ + offset);
  PINPOOL_TRY(present);
  return base_ + offset;
}

inline Result<void*> Heap::allocate_without_redzone(const Order& order) {
  const std::size_t size = std::max(order.size, std::size_t{1});
  if (uses_slabs() && order.alignment <= page_size && size <= max_cached_block) {
    const unsigned size_class =
        class_for(core::round_up(size, std::max(order.alignment, min_alignment)));
    if (size_class < slab_class_count) return allocate_small(size_class, order);
    const process::SlowPathGuard guard;
    auto cache = thread_cache();
    PINPOOL_TRY(cache);
    if (void* block = (*cache)->pop(size_class, order.lifetime)) return block;
  }
  return allocate_run({pages_for(size), std::max(page_at(order.alignment), PageIndex{1})}, order);
}

Result<void*> Heap::allocate_with_redzone(Order order) {
  // The redzone alone is not worth growing the pool for.
  const std::size_t limit = order.size <= size() ? size() : tables().geometry.max_size;
  const std::size_t padded = std::min(order.size + Shadow::redzone, limit);
  auto block = allocate_without_redzone({padded, order.alignment, order.lifetime, order.urgency});
  if (lacks_room(block)) block = allocate_without_redzone(order);
  if (block && *block != nullptr) shadow_.fit(tables(), offset_of(*block), order.size);
  return block;
}

Result<void*> Heap::allocate_in_window(Order order) {
  if (!exact_blocks_->has_all_pages()) {
    if (auto block = allocate_without_redzone(order); !lacks_room(block)) return block;
  }
  auto exact = exact_blocks_->allocate(std::max(order.size, std::size_t{1}), order.alignment);
  PINPOOL_TRY(exact);
  const auto offset = *exact;
  return offset ? base_ + *offset : nullptr;
}

inline Result<void*> Heap::try_allocate(const Order& order) {
  if (exact_blocks_) return allocate_in_window(order);
  if (shadow_.is_on()) [[unlikely]] {
    return allocate_with_redzone(order);
  }
  return allocate_without_redzone(order);
}

Result<void*> Heap::evict_and_retry(const Order& order, Result<void*> attempt) {
  if (!lacks_room(attempt) || !upkeep_.has_evicting_store()) return attempt;
  // An error means that the system has refused the growth.
  const std::size_t limit = attempt ? tables().geometry.max_size : size();
  // At the soft limit a waiter is held back by its backlog, which must not push out a cache.
  const std::size_t soft_limit = residency_.limit_for_waiters(order.size, order.urgency);
  const std::size_t in_use = bytes_of(read(tables().header->in_use_pages));
  // A small block may need a whole slab.
  if (soft_limit < limit &&
      in_use + std::max(bytes_of(pages_for(order.size)), bytes_of(max_slab_pages)) > soft_limit)
    return attempt;
  upkeep_.evict({order.size, order.alignment, limit}, [&] {
    attempt = try_allocate(order);
    return !lacks_room(attempt);
  });
  return attempt;
}

inline Result<void*> Heap::try_allocate_or_evict(const Order& order) {
  auto block = try_allocate(order);
  if (lacks_room(block)) block = evict_and_retry(order, std::move(block));
  return block;
}

Result<void*> Heap::make_room_or_fail(const Order& order, Result<void*> attempt) {
  if (lacks_room(attempt) && order.urgency == Urgency::at_once && upkeep_.await_deferred_frees())
    attempt = try_allocate(order);
  attempt = evict_and_retry(order, std::move(attempt));
  if (lacks_room(attempt) && upkeep_.make_room()) attempt = try_allocate(order);
  if (attempt == nullptr) return exhausted(order);
  return attempt;
}

Result<void*> Heap::allocate(std::size_t size, std::size_t alignment, Lifetime lifetime) {
  PINPOOL_TRY(check_request(size, alignment));
  auto block = try_allocate({size, alignment, lifetime});
  if (block && *block != nullptr) [[likely]] {
    return *block;
  }
  return make_room_or_fail({size, alignment, lifetime}, std::move(block));
}

Result<void*> Heap::allocate(std::size_t size, std::size_t alignment, Lifetime lifetime,
                             Timeout timeout, const std::function<Result<Urgency>()>& may_wait,
                             Timeout longest_sleep) {
  // What can never fit is not worth a wait.
  PINPOOL_TRY(check_request(size, alignment));
  Order order{size, alignment, lifetime, Urgency::can_wait};
  auto block = try_allocate_or_evict(order);
  if (!lacks_room(block)) return block;
  const core::Range all = core::Range::of({base_ + lead_, max_size()});
  if (exact_blocks_ &&
      core::round_up(all.begin, alignment != 0 ? alignment : min_alignment) + size > all.end)
    return exhausted(order);
  // If the last attempt found no space: calls may_wait, and retries at once if the waiter has
  // just become starved.
  const auto ask_and_retry = [&]() -> Result<> {
    if (!may_wait || !lacks_room(block)) return {};
    const auto urgency = may_wait();
    PINPOOL_TRY(urgency);
    if (std::exchange(order.urgency, *urgency) == Urgency::can_wait &&
        *urgency == Urgency::starved) {
      if (auto again = try_allocate(order); !lacks_room(again)) block = std::move(again);
    }
    return {};
  };
  const core::Countdown deadline(timeout);
  core::Deadline next_making_of_room(wait_before_making_room);
  for (RoomWaiter waiter(central_.room_waiters()); !deadline.passed();) {
    os::cancellation_point();
    const bool polls = waiter.try_to_poll();
    if (polls && next_making_of_room.passed()) {
      (void)upkeep_.make_room();
      next_making_of_room = core::Deadline(pause_between_makings_of_room);
    }
    waiter.announce();
    block = try_allocate(order);
    // Entries that were held may be evictable by now.
    if (polls) block = evict_and_retry(order, std::move(block));
    PINPOOL_TRY(ask_and_retry());
    if (!lacks_room(block)) return block;
    const Timeout until_due =
        polls ? next_making_of_room.remaining() : central_.members().longest_sleep();
    waiter.sleep(deadline, std::min(until_due, longest_sleep));
  }
  block = make_room_or_fail(order, try_allocate(order));
  PINPOOL_TRY(ask_and_retry());
  if (!lacks_room(block)) return block;
  std::string message(block.error().message());
  if (timeout > Timeout::zero())
    message = core::format("no room came within {}: {}", core::duration_text(timeout), message);
  return core::Failure(Error(Status::timed_out, std::move(message), ENOMEM));
}

Result<void*> Heap::allocate_if_room(std::size_t size, std::size_t alignment, Lifetime lifetime) {
  PINPOOL_TRY(check_request(size, alignment));
  const Order order{size, alignment, lifetime, Urgency::can_wait};
  auto block = try_allocate_or_evict(order);
  return lacks_room(block) ? nullptr : std::move(block);
}

Result<bool> Heap::resize_in_place(const BlockLocation& location, std::size_t size) {
  if (location.is_exact()) return exact_blocks_->resize(location.offset, size);
  if (!location.is_large())
    return size <= location.size && 2 * std::max(size, min_alignment) > location.size;
  if (uses_slabs() && size <= max_slab_block) return false;
  if (bytes_of(pages_for(size)) == location.size) return true;
  for (;;) {
    auto resized = central_.resize_run(location, pages_for(size));
    PINPOOL_TRY(resized);
    if (*resized != Resize::needs_absent_pages) return *resized == Resize::done;
    PINPOOL_TRY(residency_.make_present(location.head, pages_for(size)));
  }
}

Result<void*> Heap::move_or_resize(const BlockLocation& location, std::size_t size,
                                   Lifetime lifetime) {
  void* block = base_ + location.offset;
  auto in_place = resize_in_place(location, size);
  PINPOOL_TRY(in_place);
  if (*in_place) return block;
  auto moved = allocate(size, 0, lifetime);
  if (moved) {
    auto done =
        central_.backing().copy(offset_of(*moved), location.offset, std::min(size, location.size));
    // If another thread or member has freed or sent the block meanwhile, the copy may have other
    // bytes, so the call fails.
    if (done) done = free(block);
    if (!done) try_free(*moved);
    PINPOOL_TRY(done);
    return moved;
  }
  // With no space to move to, a block can still shrink where it is.
  if (size <= location.size && !location.is_exact() &&
      (!location.is_large() || central_.resize_run(location, pages_for(size)) == Resize::done)) {
    return block;
  }
  return moved;
}

Result<void*> Heap::reallocate(void* block, std::size_t size) {
  if (block == nullptr) return allocate(size, 0, Lifetime::raw);
  PINPOOL_TRY(check_request(size, 0));
  auto adopted = transfer(block, central_.members().own_index(), "reallocate");
  PINPOOL_TRY(adopted);
  auto result = move_or_resize(adopted->location, std::max(size, std::size_t{1}),
                               lifetime_of(adopted->state));
  if (result == block) shadow_.fit(tables(), adopted->location.offset, size);
  return result;
}

Result<> check_alignment(std::size_t alignment) {
  if ((alignment & (alignment - 1)) == 0) return {};
  return fail(Status::invalid_argument, "cannot allocate: alignment {} is not a power of two",
              alignment);
}

}  // namespace pinpool::heap
