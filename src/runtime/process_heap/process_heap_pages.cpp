// The part of ProcessHeap that lets a program treat a block's pages as private ones.
#include <sys/mman.h>

#include <cstring>

#include "os/file_io.hpp"
#include "runtime/process_heap/process_heap.hpp"

namespace pinpool::runtime {

using detail::PoolState;

namespace {

core::RangeList with_added(const core::RangeList& list, core::Range added) {
  std::vector<core::Range> all(list.all().begin(), list.all().end());
  all.push_back(added);
  return core::RangeList(std::move(all));
}

/// For pages that the pool's file no longer backs.
void discard_file_pages(PoolState& pool, core::Range pages) noexcept {
  (void)os::punch_hole(pool.source().files().payload.get(),
                       pool.heap().offset_of(pages.bytes().data()), pages.size());
}

}  // namespace

void ProcessHeap::serve_malloc() noexcept {
  serves_malloc_ = true;
  trimmer_.do_without_task();
}

// glibc unmaps a large block, so a program may well free one that is locked or has guard pages.
void ProcessHeap::undo_page_settings(void* block, std::size_t size) const noexcept {
  if (!has_page_settings_) return;
  (void)::mprotect(block, size, PROT_READ | PROT_WRITE);
  if (!options_.mlock.value_or(false)) (void)::munlock(block, size);
}

void ProcessHeap::zero_pages(std::span<std::byte> pages) const noexcept {
  PoolState& pool = *pool_of(pages.data());
  const std::uint64_t offset = pool.heap().offset_of(pages.data());
  const int file = pool.source().files().payload.get();
  // Caches take a pool's pages for fixed, so those that may be pinned must stay.
  const bool may_be_pinned = pool.heap().residency().has_anchors({offset, offset + pages.size()});
  if (!may_be_pinned && (os::remove_pages(pages) || os::punch_hole(file, offset, pages.size())))
    return;
  // Through the file if that is still open, since the pages may be protected.
  static constexpr std::array<std::byte, 4_KiB> zeros{};
  for (std::size_t at = 0; at < pages.size(); at += zeros.size()) {
    if (!os::write_at(file, offset + at, zeros)) std::memset(&pages[at], 0, zeros.size());
  }
}

std::span<std::byte> ProcessHeap::block_around(const void* address) const noexcept {
  PoolState* const pool = pool_of(address);
  if (pool == nullptr) return {};
  std::byte* const block =
      pool->heap().base() + pool->heap().start_of_block(pool->heap().offset_of(address));
  return {block, size_of(block).value_or(0)};
}

Result<> ProcessHeap::make_private(core::Range pages, bool has_writers) {
  PoolState& pool = *pool_of(pages.bytes().data());
  const std::lock_guard no_fork(growing);
  has_private_pages_ = true;
  pool.withdraw();
  std::vector<core::Range> shared;
  private_pages_.for_each_part(pages, [&](core::Range part, bool is_private) {
    if (!is_private) shared.push_back(part);
  });
  for (const core::Range part : shared) {
    core::RangeList more = with_added(private_pages_, part);
    const bool has_file = pool.source().files().payload.get() >= 0;
    Result<bool> is_copied = true;
    if (has_writers && has_file) {
      is_copied = HeapCopy::replace_by_view(pool, part, has_page_settings_);
      PINPOOL_TRY(is_copied);
    } else {
      PINPOOL_TRY(HeapCopy::replace(pool, part, has_page_settings_));
    }
    private_pages_ = std::move(more);
    if (*is_copied) discard_file_pages(pool, part);
  }
  return {};
}

bool ProcessHeap::retire_if_private(PoolState& pool, core::Range block) {
  {
    const std::lock_guard no_fork(growing);
    if (!private_pages_.overlaps(block)) return false;
    private_pages_ = with_added(private_pages_, block);
  }
  // Without the lock, since the preloaded mmap may take this call for the program's.
  os::make_inaccessible(block.bytes());
  discard_file_pages(pool, block);
  return true;
}

}  // namespace pinpool::runtime
