#include "pool/members/doorbell.hpp"

#include "core/error.hpp"

namespace pinpool::pool {

void Doorbell::notify() const {
  for (const auto& [key, listener] : listeners_) listener();
}

Result<> Doorbell::subscribe(const void* key, std::function<void()> listener) {
  const process::StateLock lock;
  if (listeners_.empty()) {
    PINPOOL_TRY(ticks_.start(probe_interval, [this] { notify(); }));
    PINPOOL_TRY(rings_.start(event_, [this] { notify(); }));
  }
  listeners_[key] = std::move(listener);
  return {};
}

void Doorbell::unsubscribe(const void* key) noexcept {
  const process::StateLock lock;
  listeners_.erase(key);
  if (listeners_.empty()) {
    rings_.stop();
    ticks_.stop();
  }
}

}  // namespace pinpool::pool
