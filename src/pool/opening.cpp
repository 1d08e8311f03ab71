#include "pool/opening.hpp"

#include <thread>

#include "core/deadline.hpp"
#include "core/error.hpp"
#include "pool/handshake.hpp"

namespace pinpool::pool {
namespace {

using detail::PoolState;

Opened build(const Plan& plan, const Settings& settings) {
  auto source = Source::create(settings);
  PINPOOL_TRY(source);
  auto state = PoolState::join(std::move(*source), plan.stall_timeout);
  PINPOOL_TRY(state);
  const std::size_t size = core::round_up(plan.size, settings.geometry.granule);
  PINPOOL_TRY((*state)->heap().residency().grow_to(size));
  return state;
}

Opened build_on_best_pages(const Plan& plan) {
  Settings ordinary = plan.settings_for(os::page_size());
  if (plan.huge_pages != HugePages::off) {
    auto state = build(plan, plan.settings_for(plan.huge_page_size));
    if (state || plan.huge_pages == HugePages::required) return state;
    ordinary.fallback.assign(state.error().message());
  }
  return build(plan, ordinary);
}

Opened create_planned(const Plan& plan) {
  const std::string_view text = plan.settings.name.view();
  if (text.empty()) return build_on_best_pages(plan);
  // The name comes first, so that the loser of a race commits nothing.
  auto name = std::make_unique<Name>(text);
  PINPOOL_TRY(name->claim());
  auto state = build_on_best_pages(plan);
  PINPOOL_TRY(state);
  PINPOOL_TRY((*state)->serve(std::move(name)));
  return state;
}

Opened join_files(Result<PoolFiles> files, Timeout stall_timeout) {
  PINPOOL_TRY(files);
  const auto bookkeeping = os::inspect_memory_file(files->bookkeeping.get());
  if (bookkeeping && bookkeeping->owner != ::geteuid()) {
    return core::fail(Status::permission_denied, "the pool belongs to user {}, and this is user {}",
                      bookkeeping->owner, ::geteuid());
  }
  auto source = Source::attach(std::move(*files));
  PINPOOL_TRY(source);
  return PoolState::join(std::move(*source), stall_timeout);
}

Opened join_named(std::string_view text, Timeout timeout, Timeout stall_timeout) {
  auto name = std::make_unique<Name>(text);
  auto state = join_files(name->fetch(timeout, stall_timeout), stall_timeout);
  PINPOOL_TRY(state);
  PINPOOL_TRY((*state)->serve(std::move(name)));
  return state;
}

}  // namespace

Opened create(const PoolOptions& options) {
  auto plan = Plan::from(options);
  PINPOOL_TRY(plan);
  return create_planned(*plan);
}

Opened open_by_name(std::string_view name, OpenOptions options) {
  PINPOOL_TRY(check_pool_name(name));
  PINPOOL_TRY(options.read_environment());
  return join_named(name, options.timeout.value_or(Timeout::zero()),
                    options.stall_timeout.value_or(default_stall_timeout));
}

Result<PoolFiles> fetch_files(std::string_view name, OpenOptions options) {
  PINPOOL_TRY(check_pool_name(name));
  PINPOOL_TRY(options.read_environment());
  return std::make_unique<Name>(name)->fetch(options.timeout.value_or(Timeout::zero()),
                                             options.stall_timeout.value_or(default_stall_timeout));
}

Opened open_by_descriptor(int descriptor, OpenOptions options) {
  PINPOOL_TRY(options.read_environment());
  auto state =
      join_files(import_files(descriptor), options.stall_timeout.value_or(default_stall_timeout));
  if (state) (*state)->take_part_in_name();
  return state;
}

Opened open_or_create(const PoolOptions& options) {
  auto plan = Plan::from(options);
  PINPOOL_TRY(plan);
  const std::string_view name = plan->settings.name.view();
  PINPOOL_TRY(check_pool_name(name));
  const core::Deadline deadline(plan->stall_timeout);
  do {
    auto state = join_named(name, Timeout::zero(), plan->stall_timeout);
    if (state.status() != Status::not_found) return state;
    state = create_planned(*plan);
    if (state.status() != Status::already_exists) return state;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  } while (!deadline.passed());
  return core::fail(Status::timed_out,
                    "another process has been creating pool {} for {}; if the pool is large, raise "
                    "stall_timeout",
                    core::quoted(name), core::duration_text(plan->stall_timeout));
}

}  // namespace pinpool::pool
