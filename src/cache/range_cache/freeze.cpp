#include "cache/range_cache/freeze.hpp"

namespace pinpool::cache {

// As in end_idle: a hit that finds an entry hidden takes the lock, and by then it is listed again
// or gone.
Freeze::Freeze(RangeCache& cache) noexcept : cache_(cache), lock_(cache.mutex_) {
  for_each_listed([](Entry& entry) { entry.state &= ~state::listed; });
  cache_.lanes_.synchronize();
}

Freeze::~Freeze() {
  for_each_listed([](Entry& entry) { entry.state |= state::listed; });
}

std::vector<const Entry*> Freeze::held() const {
  cache_.entries_.for_each([](Entry& entry) { entry.seen_in_slot = false; });
  cache_.mark_held();
  std::vector<const Entry*> found;
  cache_.for_each([&](const Entry& entry) {
    if (entry.seen_in_slot || entry.references.load() > (entry.is(state::kept) ? 1U : 0U))
      found.push_back(&entry);
  });
  return found;
}

void Freeze::hide_all() noexcept {
  cache_.hide(core::all_addresses, [](const Entry&) { return true; });
  cache_.end_hidden();
}

}  // namespace pinpool::cache
