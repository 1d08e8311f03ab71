#include "c_api/registration.hpp"

using namespace pinpool;
using namespace pinpool::c_api;

pinpool_status pinpool_checkpoint_event(int event, const char* options,
                                        const pinpool_replacement* replacements, size_t count,
                                        pinpool_checkpoint_report* report) {
  if (count != 0) PINPOOL_REQUIRE(replacements);
  const auto handle_of = [](const pinpool_registrar* registrar) {
    return registrar != nullptr ? &registrar->handle : nullptr;
  };
  const auto give = [&](CheckpointOptions& parsed) {
    return core::guarded([&] {
      for (const auto [before, after] : std::span(replacements, count))
        parsed.replacements.push_back({handle_of(before), handle_of(after)});
      return checkpoint_event(CheckpointEvent{event}, parsed);
    });
  };
  return deliver(with_options<CheckpointOptions>(options, give), [&](const CheckpointReport& done) {
    if (report == nullptr) return;
    *report = {done.keys_changed ? 1 : 0, done.unpinned, done.unmapped, done.repinned, done.lost};
  });
}
