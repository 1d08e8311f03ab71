#include "pool/state/pool_state.hpp"

#include "backend_api/backend.hpp"
#include "core/error.hpp"
#include "pool/sharing/share_sweep.hpp"
#include "process/log.hpp"

namespace pinpool::detail {
namespace {

using heap::Lifetime;

std::atomic<std::uint64_t> last_key_serial = 0;

std::optional<int> gpu_of(const pool::Payload& payload) noexcept {
  if (payload.traits().memory == Memory::host) return std::nullopt;
  return payload.traits().device;
}

/// The caller may use its block in a context of its own, and leave the free to another thread.
void note_callers_context(const heap::Heap& heap) noexcept {
  if (!heap.defers_frees()) return;
  if (const backends::GpuBackend* gpus = backends::gpus_in_use())
    (void)gpus->note_created_context();
}

}  // namespace

PoolState::PoolState(std::unique_ptr<pool::Source> source, Timeout stall_timeout)
    : source_(std::move(source)),
      membership_(*source_, stall_timeout),
      heap_(
          source_->heap_tables(), source_->base(), source_->payload().traits().window.range,
          source_->payload().traits().memory == Memory::host, membership_, *source_,
          {.release_departed = [this](bool may_wait) { return reaper_.release_departed(may_wait); },
           .make_room = [this] { return reaper_.make_room(); },
           .has_evicting_store = [this] { return stores_.directory().has_evicting.load(); },
           .evict = std::bind_front(&pool::Evictor::make_room, &evictor_),
           .stored_bytes = [this] { return stores_.stored_bytes(); },
           .explain_use = [this] { return reaper_.explain_use(); },
           .announce_absent = [this] { return reaper_.announce_absent(); },
           .defer_free = [this](void* block) { return deferred_frees_.free(block); },
           .await_deferred_frees = [this] { return deferred_frees_.finish_all(); }}),
      shares_(source_->shared().shares, source_->share_zones(), heap_, source_->settings().salt,
              [this] { return evictor_.free_share_records(); }),
      deferred_frees_(heap_, shares_, gpu_of(source_->payload()),
                      source_->settings().kind == PoolKind::shared),
      carriers_(source_->shared().shares, shares_, membership_),
      table_file_(*source_),
      stores_(*source_, table_file_, shares_, membership_),
      evictor_(stores_, heap_, [this] { return reaper_.make_room(); }),
      channels_(*source_, table_file_, membership_, {&heap_, &shares_, &doorbell_}),
      lookout_(membership_, channels_, heap_.central().room_waiters()),
      recovery_(source_->settings(), membership_, heap_, shares_, stores_, channels_),
      anchors_(*source_, membership_, heap_),
      reaper_(*this, membership_),
      doorbell_(membership_, reaper_.agent()),
      resource_(*this, source_->payload().traits().memory == Memory::host) {}

Result<std::shared_ptr<PoolState>> PoolState::join(std::unique_ptr<pool::Source> source,
                                                   Timeout stall_timeout) {
  auto state = std::make_shared<PoolState>(std::move(source), stall_timeout);
  PINPOOL_TRY(state->open_slots());
  PINPOOL_TRY(state->become_member());
  if (gpu_of(state->source_->payload())) PINPOOL_TRY(state->deferred_frees_.begin());
  PINPOOL_TRY(state->open_pool_.open());
  return state;
}

PoolState::~PoolState() {
  process::PoolMap::close(open_pool_);
  name_.reset();
  reaper_.stop();
  deferred_frees_.close();
  anchors_.detach_write_reports();
  if (membership_key() != no_key) {
    set_membership_key(no_key);
    drop_own_holds();
    process::log(LogLevel::info, "left {} as member {}", recovery_.pool_text(),
                 static_cast<std::uint64_t>(membership_.self()));
  }
  heap_.slot().close();
  membership_.reach().end();
  membership_.leave();
  // AddressSanitizer's poison would outlast the mapping.
  heap_.shadow().unpoison(0, heap_.size());
}

void PoolState::set_serves_hints(bool serves) noexcept {
  serves_hints_ = serves;
  process::PoolMap::invalidate_choices();
}

void PoolState::withdraw() noexcept {
  process::PoolMap::close(open_pool_);
  process::PoolMap::remove(open_pool_);
  name_.reset();
}

void PoolState::drop_own_holds() noexcept {
  // If this fails, a survivor releases the holds later, as it does a dead member's.
  (void)core::guarded([this]() -> Result<> {
    // Holds on blocks that a device may still write to are kept.
    const heap::LiveAccess live_access{
        .reachable = {}, .writable = membership_.writable_offsets(membership_.self())};
    pool::drop_own_holds(shares_, membership_.own_index(), live_access);
    return {};
  });
}

Result<> PoolState::open_slots() {
  PINPOOL_TRY(heap_.slot().open());
  if (heap_.shadow().is_on()) PINPOOL_TRY(empty_slot_.open());
  fast_slot_ = (heap_.shadow().is_on() ? empty_slot_ : heap_.slot()).index();
  return {};
}

void PoolState::set_membership_key(std::uint64_t membership_key) noexcept {
  const process::StateLock lock;
  Entry& entry = open_pools[slot()];
  entry.pool = this;
  entry.membership_key.store(membership_key, std::memory_order_release);
  membership_key_.store(membership_key, std::memory_order_release);
}

Result<> PoolState::become_member() {
  auto joined = core::guarded([&]() -> Result<> {
    PINPOOL_TRY(recovery_.join());
    heap_.central().settle_in();
    if (source_->settings().mlock != 0) {
      PINPOOL_TRY(source_->payload().lock_up_to(heap_.size()));
      PINPOOL_TRY(heap_.residency().for_each_present(
          std::bind_front(&pool::Payload::touch, &source_->payload())));
    }
    PINPOOL_TRY(membership_.reach().begin(membership_.self()));
    return reaper_.start();
  });
  if (!joined) {
    membership_.reach().undo_begin(membership_.self());
    membership_.leave();
  }
  PINPOOL_TRY(joined);
  membership_.log().append(membership_.self(), MemberState::alive);
  process::log(LogLevel::info, "joined {} as member {}", recovery_.pool_text(),
               static_cast<std::uint64_t>(membership_.self()));
  const process::StateLock lock;
  if (has_published_offsets()) mark_offsets_published();
  if (uses_stores_) note_store_use();
  set_membership_key(++last_key_serial * process::max_thread_slots + slot());
  return {};
}

void PoolState::note_store_use() noexcept {
  uses_stores_ = true;
  const MemberId self = membership_.self();
  pool::MemberRecord& record = membership_.record(self);
  if (record.store_user.exchange(self) == self) return;
  stores_.directory().has_users = true;
  pool::post(record.mailbox, pool::only_reply);  // The agent may have planned a long sleep.
}

void PoolState::mark_offsets_published() noexcept {
  const process::StateLock lock;
  const MemberId self = membership_.self();
  if (self != heap::no_member) membership_.record(self).published_offsets = self;
  has_published_offsets_.store(true, std::memory_order_release);
}

Result<> PoolState::repair_after_restart() {
  if (membership_key() == no_key) return {};
  PINPOOL_TRY(membership_.map_liveness_lock());
  // The agent may have lost its robust list or its thread id, so its word proves nothing any more.
  membership_.table().liveness_words[membership_.own_index()] = 0;
  PINPOOL_TRY(membership_.reach().renew());
  pool::Payload& payload = source_->payload();
  if (const auto applied = payload.apply_numa_policy(); !applied) {
    process::log(LogLevel::warning, "{} has lost its NUMA policy: {}", recovery_.pool_text(),
                 applied.error().message());
  }
  payload.forget_locks();
  PINPOOL_TRY(payload.lock_up_to(heap_.size()));
  // A dumper may leave out pages of zeros. Commit them now, so that a later access cannot raise
  // SIGBUS.
  return heap_.residency().for_each_present(std::bind_front(&pool::Payload::touch, &payload));
}

void PoolState::forget_parent() noexcept {
  if (membership_key() != no_key) set_membership_key(no_key);
  inherited_ = true;
  process::PoolMap::invalidate_choices();
  shares_.close_fast_paths();
  source_->payload().forget_locks();
  // The inherited poison goes stale: the parent goes on allocating, and may tell the child the
  // addresses of new blocks.
  heap_.shadow().unpoison(0, heap_.size());
  process::reset_after_fork(rejoining_);
}

Result<> PoolState::rejoin() {
  if (source_->settings().kind == PoolKind::cuda) {
    return core::fail_literal(Status::unsupported,
                              "a cuda pool cannot be used in a child of fork, and nor can CUDA; "
                              "start the process with exec, and give it a token");
  }
  if (is_window()) {
    return core::fail_literal(Status::unsupported,
                              "a window cannot be used in a child of fork, where it would hand out "
                              "the parent's bytes again; give the child a window of its own");
  }
  if (source_->settings().kind != PoolKind::shared) {
    return core::fail_literal(Status::unsupported,
                              "a private pool cannot be used in a child of fork; use a shared one");
  }
  if (source_->settings().is_process_heap != 0) {
    return core::fail_literal(Status::unsupported,
                              "a pool of the process heap cannot be used in a child of fork, which "
                              "has a copy of its blocks and a heap of its own");
  }
  const std::lock_guard lock(rejoining_);
  if (membership_key() != no_key) return {};
  PINPOOL_TRY(become_member());
  if (name_) name_->take_part(source_->files());
  return {};
}

void PoolState::suspend_name() noexcept {
  const process::StateLock lock;
  if (name_) name_->suspend();
}

void PoolState::resume_name() noexcept {
  const process::StateLock lock;
  if (name_) name_->resume();
}

Result<> PoolState::serve(std::unique_ptr<pool::Name> name) {
  name_ = std::move(name);
  return name_->serve(source_->files());
}

void PoolState::take_part_in_name() {
  const std::string_view name = source_->settings().name.view();
  if (name.empty()) return;
  name_ = std::make_unique<pool::Name>(name);
  name_->follow(source_->settings());
  name_->take_part(source_->files());
}

Result<void*> PoolState::allocate_block(std::size_t size, std::size_t alignment,
                                        Lifetime lifetime) noexcept {
  return as_member_catching([&] {
    follow_growth();
    note_callers_context(heap_);
    return heap_.allocate(size, alignment, lifetime);
  });
}

Result<void*> PoolState::allocate_block(std::size_t size, std::size_t alignment, Lifetime lifetime,
                                        Timeout timeout) {
  if (void* block = heap::allocate_cached(slot(), size, alignment, lifetime)) return block;
  const core::CallLimit limit(timeout);
  return as_member_catching([&] {
    follow_growth();
    note_callers_context(heap_);
    return heap_.allocate(size, alignment, lifetime, timeout);
  });
}

Result<void*> PoolState::reallocate_block(void* block, std::size_t size) noexcept {
  return as_member_catching([&] {
    // A reallocation frees a block's tail or copies its bytes at once.
    if (block != nullptr) deferred_frees_.await_gpu();
    return heap_.reallocate(block, size);
  });
}

Result<> PoolState::free_block(void* block) noexcept {
  if (block == nullptr) return {};
  return as_member_catching([&] { return heap_.free(block); });
}

Result<pool::ShareId> PoolState::hold(Reference block, pool::Shares::FastPathStage stage) noexcept {
  return as_member_catching([&] { return shares_.hold(block, stage); });
}

Result<> PoolState::drop(Reference block, pool::Shares::FastPathStage stage) noexcept {
  return as_member_catching([&]() -> Result<> {
    if (try_drop(block, stage)) return {};
    return no_hold_on(block);
  });
}

core::Failure PoolState::no_hold_on(Reference block) const {
  if (shares_.find(block) == pool::ShareId::none) return pool::Shares::gone();
  return core::fail(Status::invalid_argument,
                    "cannot drop the block at offset {}: this member has no hold on it",
                    static_cast<std::uint64_t>(block.offset));
}

Result<> PoolState::free_after(Stream stream, void* block) noexcept {
  if (block == nullptr) return {};
  return as_member([&]() -> Result<> {
    for (;;) {
      PINPOOL_TRY(heap_.find_owned(block, "free"));
      const auto is_freed = deferred_frees_.free_after(stream, block);
      PINPOOL_TRY(is_freed);
      if (*is_freed) return {};
    }
  });
}

Result<> PoolState::drop_after(Stream stream, Reference block) noexcept {
  return as_member([&]() -> Result<> {
    const auto is_dropped = deferred_frees_.drop_after(stream, shares_.find(block));
    PINPOOL_TRY(is_dropped);
    if (*is_dropped) return {};
    return no_hold_on(block);
  });
}

Result<PoolStats> PoolState::stats() {
  deferred_frees_.finish_passed();
  carriers_.cancel_unreadable();
  // Taking the heap's lock releases the runs that were freed while another thread held it.
  if (heap_.central().sets().may_have_any(heap::unused_set)) {
    (void)heap_.central().lock(Timeout::zero());
  }
  return peek_stats();
}

PoolStats PoolState::peek_stats() {
  const heap::Tables& tables = heap_.tables();
  PoolStats stats{.size = heap_.usable().size(),
                  .max_size = heap_.max_size(),
                  .in_use = heap::bytes_of(tables.header->in_use_pages),
                  .high_water = heap::bytes_of(tables.header->high_water_pages),
                  .committed = heap_.residency().committed_bytes(),
                  .bookkeeping = source_->bookkeeping_bytes(),
                  .page_size = tables.geometry.granule,
                  .piece_size = tables.geometry.piece_size};
  if (is_window()) {
    const auto use = heap_.exact_blocks()->use();
    stats.in_use = use.now;
    stats.high_water = use.most;
    stats.committed = stats.size;
  }
  return stats;
}

Result<Placement> PoolState::placement() {
  (void)source_->payload().lock_up_to(heap_.size());
  auto bytes_on_node = source_->payload().bytes_on_node(
      [&](const auto& action) { return heap_.residency().for_each_present(action); });
  PINPOOL_TRY(bytes_on_node);
  return Placement{.page_size = heap_.tables().geometry.granule,
                   .bytes_on_node = std::move(*bytes_on_node),
                   .locked_bytes = std::min(source_->payload().locked_bytes(), heap_.size()),
                   .fallback = std::string(source_->settings().fallback.view())};
}

}  // namespace pinpool::detail
