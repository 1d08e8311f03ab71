#include "registration/ledger.hpp"

#include <pinpool/units.hpp>

#include <algorithm>

#include "core/error.hpp"
#include "os/event.hpp"
#include "os/memory.hpp"

namespace pinpool::registration {
namespace {

using core::size_text;
using detail::Device;

/// The service thread has other duties, so it unpins this much at a time, or one larger piece.
constexpr std::size_t pins_per_step = 64;
constexpr std::size_t bytes_per_step = 64_MiB;

constexpr std::size_t beyond(std::size_t amount, std::size_t limit) noexcept {
  return amount - std::min(amount, limit);
}

}  // namespace

Result<> Ledger::start_service() {
  if (pinner_.traits().threads != Threads::any || unpinning_.is_started()) return {};
  return unpinning_.start([this] {
    Lock lock(entries_.mutex());
    std::size_t bytes = 0;
    for (std::size_t pins = 0; pins < pins_per_step && bytes < bytes_per_step; ++pins) {
      if (unused_ == nullptr || service_is_refused_) break;
      bytes += unused_->piece.length;
      if (unpin_unused(lock, 1) == 0 && unused_ != nullptr &&
          unused_->unpin_errno == Device::wrong_thread) {
        service_is_refused_ = true;
      }
    }
    unpin_later();
  });
}

Result<int> Ledger::descriptor() {
  const process::StateLock state_lock;
  const Lock lock(entries_.mutex());
  if (!descriptor_) {
    auto event = os::create_event();
    if (!event) return core::fail_system(event.error(), "cannot create the cache's eventfd");
    descriptor_.reset(std::move(*event));
    unpin_later();
  }
  return descriptor_.get();
}

Ledger::Amount Ledger::excess(std::size_t added_bytes) const noexcept {
  const std::size_t entries = entries_.size() + reserved_entries_ + unused_count_;
  return {beyond(bytes_ + added_bytes, limits_.bytes), beyond(entries + 1, limits_.entries)};
}

bool Ledger::evict(Amount needed, bool settle_for_less) {
  const std::vector<cache::Entry*> victims = entries_.choose_victims(needed, settle_for_less);
  evicted_ += entries_.end_idle(victims);
  return !victims.empty();
}

Error Ledger::no_room(std::size_t bytes) const {
  const char* holders = refused_ != nullptr || unused_ != nullptr
                            ? "held, persistent or yet to be unpinned"
                            : "held or persistent";
  const std::string cause =
      excess(bytes).bytes != 0
          ? core::format("max_bytes is {} and {} are pinned, of which too much is {}",
                         size_text(limits_.bytes), size_text(bytes_), holders)
          : core::format("max_entries is {} and all of them are {}", limits_.entries, holders);
  return {Status::limit_reached,
          core::format("cannot pin {}: {}; release some, or raise that limit", size_text(bytes),
                       cause)};
}

Result<> Ledger::reserve(Lock& lock, std::size_t bytes, bool may_evict_for_bytes) {
  if (bytes > limits_.bytes) {
    return core::fail(Status::limit_reached, "cannot pin {}: max_bytes is {}; raise it",
                      size_text(bytes), size_text(limits_.bytes));
  }
  for (;;) {
    unpin_unused(lock);
    const Amount over = excess(bytes);
    if (over.bytes == 0 && over.entries == 0) break;
    is_crowded_ = is_crowded_ || over.entries != 0;
    // Evicting is no use to a thread that may not unpin.
    const bool may_evict = unused_ == nullptr && (may_evict_for_bytes || over.bytes == 0);
    if (may_evict && evict(over, false)) continue;
    if (!may_evict_for_bytes || !await_room(lock)) return core::Failure(no_room(bytes));
  }
  bytes_ += bytes;
  ++reserved_entries_;
  return {};
}

void Ledger::end_reservation(std::size_t unused_bytes) noexcept {
  bytes_ -= unused_bytes;
  --reserved_entries_;
}

bool Ledger::relieve_device(Lock& lock, unsigned attempt) {
  if (unpin_unused(lock) != 0) return true;
  if (unused_ != nullptr) return false;
  const auto memlock = pinner_.traits().counts_against_memlock ? os::memlock_limit() : std::nullopt;
  bool evicted = false;
  if (memlock && bytes_ > *memlock) {
    // It is known how much must go, and so whether evicting can help at all.
    evicted = evict({.bytes = bytes_ - *memlock}, false);
  } else {
    // Doubling keeps both the failed pins and the needless evictions few.
    is_crowded_ = true;
    evicted = evict({.entries = std::size_t{1} << std::min(attempt, 30U)}, true);
  }
  if (!evicted) return await_room(lock);
  unpin_unused(lock);
  return true;
}

Pin& Ledger::add_pin(core::Range range, Access access, Flags flags) {
  auto pin = std::make_unique<Pin>();
  pin->piece = {.base = range.bytes().data(),
                .length = range.size(),
                .keys = {},
                .access = access,
                .flags = flags};
  if (shares_pins()) by_address_.insert(*pin);
  return *pin.release();
}

void Ledger::stop_using(Pin& pin) noexcept {
  if (--pin.users != 0) return;
  pin.is_shareable = false;
  pin.claim = {};
  pin.next = std::exchange(unused_, &pin);
  ++unused_count_;
}

void Ledger::collect() noexcept {
  entries_.collect_ended([this](std::span<cache::Part* const> parts) {
    for (cache::Part* part : parts) stop_using(pin_of(part));
  });
}

std::vector<Pin*> Ledger::pins_on(core::Range range) const {
  std::vector<Pin*> pins;
  by_address_.for_each_overlapping(range, [&](Pin& pin) { pins.push_back(&pin); });
  std::ranges::sort(pins, {}, [](const Pin* pin) { return pin->piece.base; });
  return pins;
}

void Ledger::stop_sharing(core::Range range) noexcept {
  by_address_.for_each_overlapping(range, [](Pin& pin) { pin.is_shareable = false; });
}

std::size_t Ledger::unpin_unused(Lock& lock, std::size_t most) noexcept {
  collect();
  std::size_t count = 0;
  for (; unused_ != nullptr && most != 0; --most) {
    Pin* pin = std::exchange(unused_, unused_->next);
    begin_transit();
    lock.unlock();
    const int error = pinner_.unpin(*pin);
    lock.lock();
    end_transit();
    if (error != 0) {
      pin->unpin_errno = static_cast<std::int16_t>(std::min(error, INT16_MAX));
      pin->next = std::exchange(error == Device::wrong_thread ? unused_ : refused_, pin);
      if (error == Device::wrong_thread) break;
      continue;
    }
    if (shares_pins()) by_address_.erase(*pin);
    bytes_ -= pin->piece.length;
    --unused_count_;
    ++count;
    delete pin;
  }
  if (most != 0) unpin_later();
  return count;
}

void Ledger::unpin_all_unused(Lock& lock) noexcept {
  while (refused_ != nullptr) {
    Pin* pin = std::exchange(refused_, refused_->next);
    pin->next = std::exchange(unused_, pin);
  }
  do {
    unpin_unused(lock);
  } while (await_room(lock));
}

void Ledger::unpin_later() noexcept {
  collect();
  const bool by_service = unpinning_.is_started() && !service_is_refused_;
  if (unused_ != nullptr && by_service) unpinning_.request();
  const bool by_program = unused_ != nullptr && !by_service;
  if (!descriptor_ || by_program == std::exchange(is_signalled_, by_program)) return;
  (by_program ? os::signal_event : os::clear_event)(descriptor_.get());
}

bool Ledger::await_room(Lock& lock) noexcept {
  if (in_transit_ == 0) return false;
  transit_ended_.wait(lock);
  return true;
}

void Ledger::end_transit() noexcept {
  --in_transit_;
  transit_ended_.notify_all();
}

void Ledger::forget_parent() noexcept {
  bytes_ = reserved_entries_ = unused_count_ = in_transit_ = evicted_ = 0;
  unused_ = refused_ = nullptr;
  is_signalled_ = is_crowded_ = false;
  process::abandon(transit_ended_);
  process::abandon(by_address_);
}

}  // namespace pinpool::registration
