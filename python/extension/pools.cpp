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

PoolHandle open_pool(const std::string& name, const OptionTexts& texts, Seconds timeout) {
  Membership::end_lingering();
  auto options = options_from<OpenOptions>(texts);
  for (Wait wait(timeout);;) {
    options.timeout = wait.slice();
    const bool waits = options.timeout != Timeout::zero();
    auto pool = without_gil([&] { return Pool::open(name, options); });
    // The last try does not wait, so that its error speaks of no slice.
    if (waits && (pool.status() == Status::not_found || pool.status() == Status::timed_out)) {
      (void)wait.goes_on_after(Status::timed_out);
    } else {
      return {Membership::make(value_of(std::move(pool)), name)};
    }
  }
}

std::optional<PoolHandle> find_pool(const std::string& name) {
  auto membership = Membership::find(name);
  if (!membership) return std::nullopt;
  return PoolHandle{std::move(membership)};
}

nb::object allocate_block(const PoolHandle& handle, std::size_t size, std::size_t alignment,
                          Seconds timeout) {
  Pool& pool = handle.pool();
  for (Wait wait(timeout);;) {
    const Timeout slice = wait.slice();
    // The last try does not wait, so that it fails as a full pool does, with the figures.
    const bool waits = slice != Timeout::zero();
    auto block = without_gil([&] {
      return waits ? pool.allocate(size, slice, alignment) : pool.allocate(size, alignment);
    });
    if (waits && block.status() == Status::timed_out) {
      (void)wait.goes_on_after(Status::timed_out);
    } else {
      return HeldBlock::of(handle.membership, value_of(pool.share(value_of(std::move(block)))));
    }
  }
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
