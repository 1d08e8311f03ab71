#include "registration/attachment_state.hpp"

#include "core/error.hpp"
#include "os/memory.hpp"
#include "process/activity.hpp"
#include "process/log.hpp"

namespace pinpool::detail {
namespace {

using core::size_text;

constexpr std::size_t max_pieces = std::size_t{1} << 20U;
constexpr Timeout growth_check_period = std::chrono::milliseconds(50);

constexpr Flags ordering(bool relaxed) noexcept {
  return relaxed ? Flags::relaxed_ordering : Flags::none;
}

Result<> check_geometry(const heap::Geometry& pool, const Device::Traits& device) {
  if (std::min(pool.piece_size, pool.max_size) > device.max_piece) {
    return core::fail(Status::invalid_argument,
                      "cannot attach {}: it pins at most {} at once, and the pool's piece_size is "
                      "{}; create the pool with piece_size={} or less",
                      device.name, size_text(device.max_piece), size_text(pool.piece_size),
                      std::bit_floor(device.max_piece));
  }
  if (pool.max_size / pool.piece_size > max_pieces) {
    return core::fail(Status::limit_reached,
                      "cannot attach to a pool of more than {} pieces; raise its piece_size",
                      max_pieces);
  }
  return {};
}

core::Failure cannot_pin_window(PoolState& pool, const Error& cause) {
  return core::Failure(
      Error(cause.status(),
            core::format("the registrar cannot pin the window on {}: {}",
                         pool.source().payload().traits().window.name, cause.message()),
            cause.system_errno()));
}

}  // namespace

AttachmentState::AttachmentState(std::shared_ptr<PoolState> pool, const Device::Traits& device,
                                 Access access, const AttachOptions& options, PieceNotice notice)
    : pool_(std::move(pool)),
      access_(access),
      is_lazy_(options.lazy.value_or(false)),
      is_relaxed_(options.relaxed_ordering.value_or(false)),
      can_pin_twice_(device.overlap),
      piece_shift_(core::lowest_bit(pool_->heap().tables().geometry.piece_size)),
      notice_(std::move(notice)) {
  for (Table& table : tables_)
    table = Table(((pool_->heap().tables().geometry.max_size - 1) >> piece_shift_) + 1);
}

Result<std::unique_ptr<AttachmentState>> AttachmentState::open(std::shared_ptr<PoolState> pool,
                                                               const Registrar& registrar,
                                                               Access access,
                                                               const AttachOptions& options,
                                                               PieceNotice notice) {
  const std::shared_ptr<Device>& device = Devices::of(registrar);
  const heap::Geometry geometry = pool->heap().tables().geometry;
  if (static_cast<unsigned>(access) > cache::state::rights) {
    return core::fail(Status::invalid_argument, "cannot attach: the access has unknown bits, {:#x}",
                      static_cast<unsigned>(access) & ~cache::state::rights);
  }
  PINPOOL_TRY(check_can_pin(device->traits(), pool->source().payload().traits().memory));
  PINPOOL_TRY(check_geometry(geometry, device->traits()));
  std::unique_ptr<AttachmentState> state(
      new AttachmentState(std::move(pool), device->traits(), access, options, std::move(notice)));
  registration::Settings settings{.max_piece = geometry.piece_size};
  // The caller promises that a window stays. It may be a device's, without access for the CPU.
  if (state->pool_->is_window()) settings.monitor = Monitor::manual;
  auto cache = CacheState::create(device, settings, {});
  PINPOOL_TRY(cache);
  state->cache_ = *cache;
  state->device_ = device.get();
  state->has_parents_device_ = !device->is_usable();
  if (state->is_lazy_) {
    state->seat_.join();
    return state;
  }

  // Until it has a seat, no checkpoint would find its pins.
  const auto activity = process::Activity::begin("attach");
  PINPOOL_TRY(activity);
  state->followed_ = state->pool_->heap().size();
  PINPOOL_TRY(state->pin_pieces(0, state->followed_, state->is_relaxed_));
  if (device->traits().threads == Threads::any && state->followed_ < geometry.max_size) {
    PINPOOL_TRY(state->follow_growth());
  }
  state->seat_.join();
  return state;
}

AttachmentState::~AttachmentState() {
  growth_checks_.stop();
  following_.stop();
  const auto closing = process::Activity::begin_regardless();
  seat_.leave();
  unpin_all();
  // The cache takes it along, and a fork may come before the hook has gone.
  if (const process::StateLock lock; true) device_ = nullptr;
  if (cache_ != nullptr) cache_->close();
}

void AttachmentState::unpin_all() noexcept {
  for (Table& table : tables_) {
    for (auto& entry : table) {
      const Piece* piece = entry;
      if (piece == nullptr) continue;
      if (notice_) notice_(PieceEvent::unpinning, *piece);
      entry = nullptr;
    }
  }
  registrations_.clear();
}

void AttachmentState::forget_parent() noexcept {
  process::abandon(pinning_);
  process::abandon(registrations_);
  process::abandon(pieces_);
  process::abandon(saved_);
  if (const Device* inherited = device_)
    has_parents_device_ = !inherited->traits().works_after_fork;
  for (Table& table : tables_) {
    for (auto& piece : table) {
      // Looks first, so that a large table is not copied for the child.
      if (piece != nullptr) piece = nullptr;
    }
  }
}

Result<> AttachmentState::follow_growth() {
  PINPOOL_TRY(following_.start([this] {
    if (const auto pinned = pin_pieces(0, pool_->heap().size(), is_relaxed_); !pinned) {
      // The program's own calls will pin it, or tell why they cannot.
      process::log(LogLevel::warning, "a pool's growth is not pinned yet: {}",
                   pinned.error().message());
    }
  }));
  return growth_checks_.start(growth_check_period, [this] {
    const std::size_t size = pool_->heap().size();
    if (std::exchange(followed_, size) != size) following_.request();
  });
}

Result<> AttachmentState::pin_run(std::size_t first, std::size_t count, bool relaxed) {
  const heap::Geometry& geometry = pool_->heap().tables().geometry;
  const std::size_t begin = first << piece_shift_;
  const std::size_t end = std::min((first + count) << piece_shift_, geometry.max_size);
  if (auto grown = pool_->heap().residency().grow_to(core::round_up(end, geometry.granule));
      !grown) {
    return core::fail(grown.status(),
                      "cannot grow the pool to the end of a piece (piece_size is {}): {}",
                      size_text(geometry.piece_size), grown.error().message());
  }
  const auto start = std::chrono::steady_clock::now();
  auto hold = cache_->acquire(
      {{pool_->heap().base() + begin, end - begin}, access_, Flags::bypass | ordering(relaxed)});
  if (!hold && pool_->is_window()) return cannot_pin_window(*pool_, hold.error());
  PINPOOL_TRY(hold);
  registrations_.push_back(Caches::make_registration(*cache_, *hold));
  for (cache::Part* part : hold->entry().parts.all()) {
    const Piece& piece = pieces_.emplace_back(registration::pin_of(part).piece);
    if (notice_) notice_(PieceEvent::pinned, piece);
    tables_.at(relaxed ? 1 : 0)[first++] = &piece;
  }
  process::log(LogLevel::debug, "pinned {} of a pool in {}", size_text(end - begin),
               core::duration_text(std::chrono::steady_clock::now() - start));
  return {};
}

Result<> AttachmentState::pin_pieces(std::size_t begin, std::size_t end, bool relaxed) {
  const Table& table = tables_.at(relaxed ? 1 : 0);
  const auto is_pinned = [](const auto& piece) { return piece.load() != nullptr; };
  const auto wanted =
      std::span(table).first(((end - 1) >> piece_shift_) + 1).subspan(begin >> piece_shift_);
  if (std::ranges::all_of(wanted, is_pinned)) return {};
  PINPOOL_TRY(pool_->ensure_member());
  const auto activity = process::Activity::begin("pin");
  PINPOOL_TRY(activity);
  const std::lock_guard lock(pinning_);
  for (auto at = wanted.begin();
       (at = std::find_if_not(at, wanted.end(), is_pinned)) != wanted.end();) {
    const auto count = std::find_if(at, wanted.end(), is_pinned) - at;
    PINPOOL_TRY(pin_run(static_cast<std::size_t>(&*at - table.data()),
                        static_cast<std::size_t>(count), relaxed));
  }
  return {};
}

Result<Piece> AttachmentState::pin_and_find(std::size_t begin, std::size_t end, bool relaxed) {
  // Again if a checkpoint has come in between.
  for (;;) {
    PINPOOL_TRY(pin_pieces(begin, end, relaxed));
    if (const Piece* piece = tables_.at(relaxed ? 1 : 0)[begin >> piece_shift_]) return *piece;
  }
}

Result<> AttachmentState::pin_block(const void* block, std::size_t size) {
  const std::uint64_t offset = pool_->heap().offset_of(block);
  return pin_pieces(offset, offset + std::max<std::size_t>(size, 1), is_relaxed_);
}

Result<bool> AttachmentState::is_relaxed(Flags flags) const {
  PINPOOL_TRY(registration::check_flags(flags));
  const bool relaxed =
      has(flags, Flags::relaxed_ordering) || (is_relaxed_ && !has(flags, Flags::strong_ordering));
  if (!can_pin_twice_ && (relaxed != is_relaxed_ || has(flags, Flags::bypass))) {
    return core::fail_literal(Status::unsupported,
                              "bypass and a second ordering would pin pages twice, which this "
                              "registrar cannot (overlap=no)");
  }
  return relaxed;
}

Result<Piece> AttachmentState::piece(const void* address, Flags flags) noexcept {
  const std::uint64_t offset = pool_->heap().offset_of(address);
  if (flags == Flags::none && offset < pool_->heap().size()) [[likely]] {
    if (const Piece* found = tables_[is_relaxed_ ? 1 : 0][offset >> piece_shift_]) return *found;
  }
  return core::guarded([&]() -> Result<Piece> {
    if (offset >= pool_->heap().size()) {
      return core::fail(Status::invalid_argument, "the address {} is not in the pool", address);
    }
    if (has(flags, Flags::bypass)) {
      return core::fail_literal(Status::invalid_argument,
                                "only a new block can bypass the pool's pieces");
    }
    auto relaxed = is_relaxed(flags);
    PINPOOL_TRY(relaxed);
    return pin_and_find(offset, offset + 1, *relaxed);
  });
}

Result<std::vector<Piece>> AttachmentState::pieces() noexcept {
  return core::guarded([&]() -> Result<std::vector<Piece>> {
    if (!is_lazy_) PINPOOL_TRY(pin_pieces(0, pool_->heap().size(), is_relaxed_));
    std::vector<Piece> pinned;
    for (std::size_t index = 0; index < tables_[0].size(); ++index) {
      for (const Table& table : tables_) {
        if (const Piece* piece = table[index]) pinned.push_back(*piece);
      }
    }
    return pinned;
  });
}

Result<AttachmentState::Keyed> AttachmentState::find_keys(void* block, std::size_t size,
                                                          Flags flags) {
  auto relaxed = is_relaxed(flags);
  PINPOOL_TRY(relaxed);
  size = std::max<std::size_t>(size, 1);
  if (has(flags, Flags::bypass)) {
    auto hold = cache_->acquire(
        {{static_cast<std::byte*>(block), size}, access_, Flags::bypass | ordering(*relaxed)});
    PINPOOL_TRY(hold);
    return Keyed{block, *CacheState::piece_at(*hold, block),
                 Caches::make_registration(*cache_, *hold)};
  }
  const std::uint64_t offset = pool_->heap().offset_of(block);
  auto first = pin_and_find(offset, offset + size, *relaxed);
  PINPOOL_TRY(first);
  return Keyed{block, *first, {}};
}

Result<AttachmentState::Keyed> AttachmentState::allocate(std::size_t size, std::size_t alignment,
                                                         Flags flags) noexcept {
  std::size_t room = size;
  if (has(flags, Flags::bypass) && size < heap::max_heap_size) {
    room = core::round_up(std::max<std::size_t>(size, 1), os::page_size());
    // An alignment that is no power of two stays, so that it is refused.
    if (alignment == 0 || std::has_single_bit(alignment))
      alignment = std::max(alignment, os::page_size());
  }
  void* block = heap::allocate_cached(pool_->slot(), room, alignment);
  if (block == nullptr) {
    auto allocated = pool_->allocate_block(room, alignment);
    PINPOOL_TRY(allocated);
    block = *allocated;
  }
  auto keyed = core::guarded([&] { return find_keys(block, size, flags); });
  if (!keyed) (void)pool_->free_block(block);
  return keyed;
}

// Not the pool's realloc, which could not be undone if the new place cannot be pinned.
Result<AttachmentState::Keyed> AttachmentState::resize(void* block, bool has_own, std::size_t size,
                                                       Flags flags) noexcept {
  if (block == nullptr) return allocate(size, 0, flags);
  return pool_->as_member([&]() -> Result<Keyed> {
    heap::Heap& heap = pool_->heap();
    auto place = heap.transfer(block, pool_->membership().own_record(), "reallocate");
    PINPOOL_TRY(place);
    auto room = heap.block_size(block);
    PINPOOL_TRY(room);
    // A block that was larger than a piece may lie across two.
    const std::size_t piece_size = std::size_t{1} << piece_shift_;
    const bool fits =
        size <= *room && size >= *room / 2 && (*room <= piece_size || size > piece_size);
    if (fits && !has_own && !has(flags, Flags::bypass) && !heap.shadow().is_on()) {
      return find_keys(block, size, flags);
    }
    auto moved = allocate(size, 0, flags);
    PINPOOL_TRY(moved);
    auto copied =
        pool_->source().copy(heap.offset_of(moved->block), place->offset, std::min(size, *room));
    if (copied) return moved;
    moved->own.release();
    (void)pool_->free_block(moved->block);
    return core::Failure(copied.error());
  });
}

}  // namespace pinpool::detail
