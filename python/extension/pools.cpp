#include "pools.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <cstring>

#include "blocks.hpp"
#include "parts.hpp"

namespace pinpool::python {
namespace {

using namespace nb::literals;

PoolHandle create_pool(const std::string& name, const OptionTexts& texts, bool may_exist) {
  Membership::end_lingering();
  auto options = options_from<PoolOptions>(texts);
  options.name = name;
  value_of(options.read_environment());
  // Workers end with os._exit, which drops no holds. Python passes no bare offsets, so it is safe.
  options.auto_reclaim = options.auto_reclaim.value_or(true);
  auto pool = without_gil(
      [&] { return may_exist ? Pool::open_or_create(options) : Pool::create(options); });
  return {Membership::make(value_of(std::move(pool)), name)};
}

PoolHandle open_pool(const std::string& name, const OptionTexts& texts, nb::handle timeout) {
  // The library cuts a handshake off at the call's timeout. So once a member has proved slow to
  // answer, it gets as long as the default stall_timeout.
  constexpr Timeout slice_for_slow_members = std::chrono::seconds(5);
  Membership::end_lingering();
  auto options = options_from<OpenOptions>(texts);
  const auto open = [&](Timeout slice) {
    options.timeout = slice;
    return Pool::open(name, options);
  };
  Timeout longest_slice = Wait::usual_slice;
  for (Wait wait(timeout);;) {
    auto pool = wait.run(open, longest_slice);
    const bool is_slow = pool.status() == Status::timed_out;
    if ((!is_slow && pool.status() != Status::not_found) || !wait.goes_on_after(Status::timed_out))
      return {Membership::make(value_of(std::move(pool)), name)};
    longest_slice = is_slow ? std::max<Timeout>(options.stall_timeout.value_or(Timeout::zero()),
                                                slice_for_slow_members)
                            : Wait::usual_slice;
  }
}

std::optional<PoolHandle> find_pool(const std::string& name) {
  auto membership = Membership::find(name);
  if (!membership) return std::nullopt;
  return PoolHandle{std::move(membership)};
}

nb::object allocate_block(const PoolHandle& handle, std::size_t size, std::size_t alignment,
                          nb::handle timeout) {
  Pool& pool = handle.pool();
  const auto held = [&](Result<Block> block) {
    return HeldBlock::of(handle.membership, value_of(pool.share(value_of(std::move(block)))));
  };
  std::optional<Wait> own_wait;
  for (Wait& wait = Wait::of(timeout, own_wait); wait.has_time();) {
    auto block = wait.run([&](Timeout slice) { return pool.allocate(size, slice, alignment); });
    if (block.status() != Status::timed_out) return held(std::move(block));
    // Behind a stopped member's lock, the try below would outlast the timeout.
    if (!wait.goes_on_after(Status::timed_out) && !block.error().message().starts_with("no room"))
      raise(block.error());
  }
  // The last try does not wait, so that it fails as a full pool does, with the figures.
  return held(without_gil([&] { return pool.allocate(size, alignment); }));
}

nb::object redeem_ticket(const PoolHandle& handle, const nb::bytes& bytes) {
  Ticket ticket;
  if (bytes.size() != sizeof ticket) raise(Status::invalid_argument, "that is no ticket");
  std::memcpy(&ticket, bytes.data(), sizeof ticket);
  return HeldBlock::of(handle.membership, value_of(handle.pool().redeem(ticket)));
}

/// One that left with blocks of its own is no Python program, and may have meant them to stay.
bool has_left_only_holds(Pool& pool, const Member& member) {
  if (member.state != MemberState::left) return false;
  const auto blocks = pool.blocks(member.id);
  return blocks && blocks->empty();
}

void free_unreceived(Pool& pool, ReclaimOptions options) {
  for (const Member& member : value_of(without_gil([&] { return pool.members(); }))) {
    if (!has_left_only_holds(pool, member)) continue;
    value_of(without_gil([&] { return pool.reclaim(member.id, options); }));
  }
  // A failure means that a receiver has just been faster.
  for (const Ticket& ticket : value_of(pool.tickets())) (void)pool.redeem(ticket);
  value_of(without_gil([&] { return pool.discard_stranded_messages(); }));
}

void reclaim(const PoolHandle& handle, bool unreceived, bool end_quarantine) {
  Pool& pool = handle.pool();
  const ReclaimOptions options{.cancel_tickets = unreceived, .end_quarantine = end_quarantine};
  value_of(without_gil([&] { return pool.reclaim(options); }));
  if (unreceived) free_unreceived(pool, options);
}

nb::dict stats_of(const PoolHandle& handle) {
  const PoolStats stats = value_of(without_gil([&] { return handle.pool().stats(); }));
  const auto members = value_of(without_gil([&] { return handle.pool().members(); }));
  nb::dict fields;
  fields["size"] = stats.size;
  fields["max_size"] = stats.max_size;
  fields["in_use"] = stats.in_use;
  fields["high_water"] = stats.high_water;
  fields["committed"] = stats.committed;
  fields["bookkeeping"] = stats.bookkeeping;
  fields["page_size"] = stats.page_size;
  fields["piece_size"] = stats.piece_size;
  fields["members"] = std::ranges::count(members, MemberState::alive, &Member::state);
  return fields;
}

}  // namespace

void bind_pools(nb::module_& module) {
  module.def("create_pool", create_pool);
  module.def("open_pool", open_pool, "name"_a, "options"_a, "timeout"_a.none());
  module.def("find_pool", find_pool);
  nb::class_<PoolHandle>(module, "PoolHandle", nb::is_final())
      .def("allocate", allocate_block, "size"_a, "alignment"_a, "timeout"_a.none())
      .def("redeem", redeem_ticket)
      .def("reclaim", reclaim)
      .def("stats", stats_of)
      .def("trim",
           [](const PoolHandle& handle) {
             return value_of(without_gil([&] { return handle.pool().trim(); }));
           })
      .def("check",
           [](const PoolHandle& handle) {
             value_of(without_gil([&] { return handle.pool().check(); }));
           })
      .def("mark_closed", [](const PoolHandle& handle) { handle.membership->is_closed = true; });
}

}  // namespace pinpool::python
