#include "pool/source.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/resource.h>

#include <cstring>

#include "core/error.hpp"
#include "heap/heap.hpp"
#include "os/event.hpp"
#include "os/headroom.hpp"
#include "os/numa.hpp"

namespace pinpool::pool {
namespace {

using core::fail;
using core::fail_system;
using core::size_text;

std::size_t share_zones_offset(const heap::Geometry& geometry) noexcept {
  return sizeof(SharedPool) + heap::Tables::size_for(geometry);
}

std::size_t bookkeeping_size(const heap::Geometry& geometry) noexcept {
  return core::round_up(
      share_zones_offset(geometry) + share_zones_for(geometry) * bytes_per_share_zone,
      os::page_size());
}

core::Failure not_a_pool(const char* reason) {
  return fail(Status::invalid_argument, "the descriptor is no pool: {}", reason);
}

Result<os::Mapping> map_file(const os::Descriptor& file, std::size_t size, std::size_t alignment,
                             os::Rights rights) {
  auto mapping = os::Mapping::map(file.get(), size, alignment, rights);
  if (mapping) return std::move(*mapping);
  return fail_system(mapping.error(),
                     core::format("cannot reserve {} of address space for the pool (lower "
                                  "max_size, or raise `ulimit -v`)",
                                  size_text(size + alignment)));
}

}  // namespace

Result<> check_identity(const Identity& identity) {
  if (identity.magic != Identity().magic) return not_a_pool("it does not begin as one does");
  if (identity.version != layout_version) {
    return fail(Status::unsupported,
                "the pool has layout version {} and this library has {}; all members need the "
                "same version of pinpool",
                identity.version, layout_version);
  }
  return {};
}

Result<std::unique_ptr<Source>> Source::create(const Settings& settings) {
  const heap::Geometry& geometry = settings.geometry;
  const std::size_t huge_page_size = geometry.granule > os::page_size() ? geometry.granule : 0;
  auto payload = os::create_memory_file("pinpool", geometry.max_size, huge_page_size);
  if (!payload && huge_page_size != 0 && (payload.error() == ENODEV || payload.error() == EINVAL)) {
    return fail(Status::unsupported, "this kernel has no huge pages of {}; see huge_page_size",
                size_text(huge_page_size));
  }
  if (!payload) {
    return fail_system(payload.error(), "cannot create a memfd of " + size_text(geometry.max_size));
  }
  auto bookkeeping = os::create_memory_file("pinpool-bookkeeping", bookkeeping_size(geometry), 0);
  if (!bookkeeping) return fail_system(bookkeeping.error(), "cannot create the pool's bookkeeping");
  auto doorbell = os::create_event();
  if (!doorbell) return fail_system(doorbell.error(), "cannot create the pool's eventfd");

  std::unique_ptr<Source> source(
      new Source({std::move(*bookkeeping), std::move(*payload), std::move(*doorbell)}, settings));
  PINPOOL_TRY(source->map(os::Rights::read_write));
  PINPOOL_TRY(source->apply_numa_policy());
  SharedPool& shared = source->shared();
  const auto bytes = source->bookkeeping_.bytes();
  PINPOOL_TRY(source->commit_bookkeeping(
      {bytes.data(), reinterpret_cast<std::byte*>(shared.channels.records.data())}));
  PINPOOL_TRY(source->commit_bookkeeping(std::as_writable_bytes(std::span(&shared.roots.lock, 1))));
  PINPOOL_TRY(source->commit_bookkeeping(bytes.subspan(sizeof shared, sizeof(heap::Header))));
  shared.identity = {};
  shared.settings = settings;
  return source;
}

Result<std::unique_ptr<Source>> Source::attach(PoolFiles files, os::Rights rights) {
  const bool only_reads = rights == os::Rights::read;
  const bool lacks_payload = only_reads && !files.payload;
  if (lacks_payload) {
    // Mapping an empty file gives the heap a range of addresses, and no memory.
    auto empty = os::create_memory_file("pinpool-no-payload", 0, 0);
    if (!empty) return fail_system(empty.error(), "cannot create a memfd");
    files.payload = std::move(*empty);
  }
  const auto bookkeeping = os::inspect_memory_file(files.bookkeeping.get());
  const auto payload = os::inspect_memory_file(files.payload.get());
  if (!bookkeeping || !payload) return not_a_pool("its files are not sealed memfds");

  Identity identity;
  Settings settings{};
  const auto read = [&](auto& into, off_t offset) {
    return ::pread(files.bookkeeping.get(), &into, sizeof into, offset) == sizeof into;
  };
  if (!read(identity, 0)) return not_a_pool("its bookkeeping is empty");
  PINPOOL_TRY(check_identity(identity));
  if (!read(settings, offsetof(SharedPool, settings)) || !is_plausible(settings) ||
      bookkeeping->size < bookkeeping_size(settings.geometry) ||
      (!lacks_payload && payload->size < settings.geometry.max_size)) {
    return not_a_pool("its header does not match its files");
  }
  std::unique_ptr<Source> source(new Source(std::move(files), settings));
  PINPOOL_TRY(source->map(rights));
  if (heap::bytes_of(source->heap_tables().size_pages()) > settings.geometry.max_size) {
    return not_a_pool("its size exceeds its max_size");
  }
  // An ordinary memfd keeps its creator's policy. Huge pages follow whoever touches them first.
  if (source->has_huge_pages() && !only_reads) PINPOOL_TRY(source->apply_numa_policy());
  return source;
}

Result<> Source::map(os::Rights rights) {
  const heap::Geometry& geometry = settings_.geometry;
  auto bookkeeping =
      map_file(files_.bookkeeping, bookkeeping_size(geometry), os::page_size(), rights);
  PINPOOL_TRY(bookkeeping);
  bookkeeping_ = std::move(*bookkeeping);
  auto payload =
      map_file(files_.payload, geometry.max_size, heap::Heap::base_alignment(geometry), rights);
  PINPOOL_TRY(payload);
  payload_ = std::move(*payload);
  return {};
}

std::span<ShareZone> Source::share_zones() const noexcept {
  const heap::Geometry& geometry = settings_.geometry;
  return {reinterpret_cast<ShareZone*>(&bookkeeping_.bytes()[share_zones_offset(geometry)]),
          share_zones_for(geometry)};
}

Result<> Source::apply_numa_policy() {
  const Numa numa = settings_.numa;
  if (numa.policy == Numa::Policy::any) return {};
  const auto nodes = os::allowed_numa_nodes();
  if (!nodes) return fail_system(nodes.error(), "cannot list the NUMA nodes (get_mempolicy)");
  const bool binds = numa.policy == Numa::Policy::bind;
  if (binds && std::ranges::find(*nodes, numa.node) == nodes->end()) {
    return fail(Status::invalid_argument, "there is no NUMA node {} here; this process may use {}",
                numa.node, fmt::to_string(fmt::join(*nodes, ", ")));
  }
  const auto applied = binds ? os::bind_to_node(payload_.bytes(), numa.node)
                             : os::interleave(payload_.bytes(), *nodes);
  if (!applied) return fail_system(applied.error(), "cannot set the pool's NUMA policy (mbind)");
  return {};
}

bool Source::has_huge_pages() const noexcept {
  return settings_.geometry.granule > os::page_size();
}

std::optional<int> Source::bound_node() const noexcept {
  if (settings_.numa.policy != Numa::Policy::bind) return std::nullopt;
  return settings_.numa.node;
}

std::size_t Source::bookkeeping_bytes() const noexcept {
  const auto file = os::inspect_memory_file(files_.bookkeeping.get());
  return file ? file->resident_bytes : 0;
}

Result<> Source::admit(std::size_t payload_bytes, std::size_t bookkeeping_bytes) {
  // Huge pages come from a reserve of their own, whose end is an error and no kill.
  if (has_huge_pages()) payload_bytes = 0;
  const std::size_t bytes = payload_bytes + bookkeeping_bytes;
  // Asking is slow, so small amounts are first taken out of the last answer's margin.
  if (unchecked_.fetch_add(bytes) + bytes <= 1_MiB) return {};
  // The kernel adds page tables, and the program must be able to go on.
  const std::size_t margin = bytes / 128 + 2_MiB;
  const auto room = os::memory_headroom(payload_bytes != 0 ? bound_node() : std::nullopt);
  if (!room || bytes + margin <= room->available) {
    unchecked_ = 0;
    return {};
  }
  return fail(Status::out_of_memory,
              "cannot commit {} for the pool: {} has {} available of {}; use a smaller size, or "
              "raise that limit",
              size_text(bytes), room->set_by, size_text(room->available), size_text(room->limit));
}

Result<> Source::touch(std::uint64_t offset, std::size_t length) {
  const std::size_t granule = settings_.geometry.granule;
  const auto populated =
      os::populate_in_parallel(payload_.bytes().subspan(offset, length), granule);
  if (populated) return {};
  return fail_system(populated.error() == EFAULT ? ENOMEM : populated.error(),
                     core::format("cannot commit {} for the pool", size_text(length)));
}

Result<> Source::commit(std::uint64_t offset, std::size_t length) {
  auto touched = touch(offset, length);
  if (touched) return lock_up_to(offset + length);
  if (!has_huge_pages()) return touched;
  // Gives back what it got, so that the count below is the one that it started with.
  (void)decommit(offset, length);
  const std::size_t granule = settings_.geometry.granule;
  const auto node = bound_node();
  return fail(Status::out_of_memory,
              "cannot get {} more huge pages of {}: {} are free{}; reserve more (vm.nr_hugepages)",
              length / granule, size_text(granule), os::free_huge_pages(granule, node),
              node ? core::format(" on node {}", *node) : "");
}

Result<> Source::lock_up_to(std::size_t size) {
  std::size_t locked = locked_.load();
  if (settings_.mlock == 0 || size <= locked) return {};
  if (const auto done = os::lock_on_fault(payload_.bytes().subspan(locked, size - locked)); !done) {
    rlimit limit{};
    ::getrlimit(RLIMIT_MEMLOCK, &limit);
    return core::Failure(
        Error(Status::limit_reached,
              core::format("cannot lock {} in memory: RLIMIT_MEMLOCK is {}; raise `ulimit -l`",
                           size_text(size), size_text(limit.rlim_cur)),
              done.error()));
  }
  while (locked < size && !locked_.compare_exchange_weak(locked, size)) {
  }
  return {};
}

Result<> Source::decommit(std::uint64_t offset, std::size_t length) {
  if (const auto punched = os::punch_hole(files_.payload.get(), offset, length); !punched) {
    return fail_system(punched.error(), "cannot return the pool's pages to the system");
  }
  return {};
}

Result<> Source::commit_bookkeeping(std::span<std::byte> range) {
  if (const auto populated = os::populate(range); !populated) {
    return fail_system(populated.error() == EFAULT ? ENOMEM : populated.error(),
                       "cannot commit " + size_text(range.size()) + " of bookkeeping");
  }
  return {};
}

Result<> Source::add_to_placement(Placement& placement, std::uint64_t offset, std::size_t length) {
  PINPOOL_TRY(touch(offset, length));
  const auto counted = os::count_bytes_on_nodes(payload_.bytes().subspan(offset, length),
                                                placement.page_size, placement.bytes_on_node);
  // A kernel without NUMA has one node.
  if (!counted && counted.error() == ENOSYS) {
    placement.bytes_on_node.resize(1);
    placement.bytes_on_node[0] += length;
  } else if (!counted) {
    return fail_system(counted.error(), "cannot ask where the pool's pages are (move_pages)");
  }
  return {};
}

void Source::copy(std::uint64_t to, std::uint64_t from, std::size_t length) noexcept {
  std::memcpy(base() + to, base() + from, length);
}

}  // namespace pinpool::pool
