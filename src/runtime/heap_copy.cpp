#include "runtime/heap_copy.hpp"

#include <cstring>

#include "heap/live_blocks.hpp"

namespace pinpool::runtime {

Result<HeapCopy> HeapCopy::of(detail::PoolState& pool) {
  HeapCopy copy;
  const heap::Tables& tables = pool.heap().tables();
  const heap::PageIndex pages = tables.size_pages();
  heap::for_each_live_block(tables, 0, pages, [&](std::uint64_t offset, std::size_t size, auto) {
    copy.blocks_.push_back(core::Range::of({pool.heap().base() + offset, size}));
  });
  auto mapped = os::Mapping::map_anonymous(heap::bytes_of(pages));
  if (!mapped) {
    return core::fail_system(mapped.error(),
                             "cannot reserve " + core::size_text(heap::bytes_of(pages)));
  }
  copy.pages_ = std::move(*mapped);
  copy.fill(pool);
  return copy;
}

void HeapCopy::fill(detail::PoolState& pool) noexcept {
  std::byte* const base = pool.heap().base();
  const int file = pool.source().files().payload.get();
  const std::uint64_t size = pages_.bytes().size();
  // Reading a hole would commit it.
  os::Extent data{0, 0};
  for (const core::Range block : blocks_) {
    const std::uint64_t start = pool.heap().offset_of(block.bytes().data());
    const std::uint64_t end = std::min(start + block.size(), size);
    pool.heap().shadow().show(start, end - start);
    for (std::uint64_t at = start; at < end;) {
      if (at >= data.end) {
        const auto next = os::next_data(file, at);
        if (!next && next.error() == ENXIO) return;
        data = next.value_or(os::Extent{0, size});  // The program has closed the descriptor.
      }
      at = std::max(at, data.begin);
      const std::uint64_t stop = std::min(end, data.end);
      if (at >= stop) break;
      const auto part = pages_.bytes().subspan(at, stop - at);
      // One call is faster than a fault for each page.
      if (part.size() >= 64_KiB) (void)os::populate(part);
      std::memcpy(part.data(), base + at, part.size());
      at = stop;
    }
  }
}

Result<> HeapCopy::install(detail::PoolState& pool) noexcept {
  const std::size_t size = pages_.bytes().size();
  if (!pages_.move_to(pool.heap().base()))
    return core::fail_literal(Status::system_error, "mremap has failed");
  pool.source().payload().leave_mapped(size);
  return {};
}

}  // namespace pinpool::runtime
