// Marks the library's own calls of what it stands in for. They still go through the loader's
// tables, where the program may have put its own malloc, and UCX its hooks.

#include <array>
#include <cstdlib>
#include <new>

#include "core/bits.hpp"
#include "core/range.hpp"
#include "preload/scratch.hpp"
#include "preload/thread_marks.hpp"

using pinpool::preload::OwnCall;

namespace {

/// Lists about 16,000 blocks. Beyond that, malloc serves.
alignas(std::max_align_t) constinit std::array<std::byte, std::size_t{1} << 20U> scratch{};
constinit std::size_t scratch_used = 0;
constinit std::size_t scratch_kept = 0;
constinit thread_local bool fills_scratch [[gnu::tls_model("initial-exec")]] = false;

}  // namespace

void pinpool::preload::open_scratch() noexcept {
  scratch_used = scratch_kept;
  fills_scratch = true;
}

void pinpool::preload::keep_scratch() noexcept { scratch_kept = scratch_used; }

void pinpool::preload::stop_filling_scratch() noexcept { fills_scratch = false; }

// The version script keeps these from replacing the program's.

void* operator new(std::size_t size) {
  if (fills_scratch && size < scratch.size() - scratch_used) {
    const std::size_t rounded = pinpool::core::round_up(size + 1, alignof(std::max_align_t));
    return &scratch[std::exchange(scratch_used, scratch_used + rounded)];
  }
  const OwnCall own_call;
  void* const block = std::malloc(size != 0 ? size : 1);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

void operator delete(void* block) noexcept {
  using pinpool::core::Range;
  // An older block is leaked while the next allocator must not be entered.
  if (fills_scratch || Range::of(scratch).contains(Range::of({static_cast<std::byte*>(block), 1})))
    return;
  std::free(block);
}

void operator delete(void* block, std::size_t /*size*/) noexcept { operator delete(block); }

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming): ld's --wrap.
extern "C" {

int __real_madvise(void* address, std::size_t length, int advice);

int __wrap_madvise(void* address, std::size_t length, int advice) {
  const OwnCall own_call;
  return __real_madvise(address, length, advice);
}
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl*,readability-identifier-naming)
