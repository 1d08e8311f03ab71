// The calls that would act on the heap's shared pages otherwise than on private ones.
#include "preload/page_calls.hpp"

#include <sys/syscall.h>

#include <bit>
#include <cstdarg>

#include "core/range.hpp"
#include "preload/malloc_heap.hpp"
#include "preload/next.hpp"

namespace pinpool::preload {
namespace {

constexpr int madv_dontneed_locked = 24;  // Linux 5.18

/// The pages under a range, if the program has them from the heap and they are shared. Else none.
std::span<std::byte> shared_pages(const void* address, std::size_t length) noexcept {
  const auto pages = core::Range::of({static_cast<const std::byte*>(address), length})
                         .rounded_out(static_cast<std::size_t>(::getpagesize()));
  return pages.begin < pages.end && is_shared_memory(pages.bytes()) ? pages.bytes()
                                                                    : std::span<std::byte>();
}

void make_private_if_shared(const void* address, std::size_t length) noexcept {
  if (const auto pages = shared_pages(address, length); !pages.empty()) make_private(pages);
}

void expect_settings_if_shared(const void* address, std::size_t length) noexcept {
  if (!shared_pages(address, length).empty()) expect_page_settings();
}

/// `call` is what passes the advice on to the kernel.
int advise(void* address, std::size_t length, int advice,
           decltype(NextFunctions::madvise) call) noexcept {
  const auto pages = shared_pages(address, length);
  if (pages.empty()) return call(address, length, advice);
  // With some pages private already, the range may have both kinds.
  const bool discards =
      advice == MADV_DONTNEED || advice == MADV_FREE || advice == madv_dontneed_locked;
  if (advice == MADV_WIPEONFORK || (has_private_pages() && (discards || advice == MADV_DOFORK))) {
    make_private(pages, advice == MADV_DOFORK ? HasWriters::yes : HasWriters::no);
    // Only anonymous pages can be freed lazily.
    return call(address, length, advice == MADV_FREE ? MADV_DONTNEED : advice);
  }
  // A child gets its copy anyway, and must not get the parent's own pages.
  if (advice == MADV_DOFORK) advice = MADV_DONTFORK;
  if (advice == MADV_FREE) advice = MADV_DONTNEED;
  // The kernel checks the arguments, and libraries that watch this call see it.
  const int result = call(address, length, advice);
  if (result == 0 && discards) zero_pages(pages);
  return result;
}

int madvise_by_number(void* address, std::size_t length, int advice) noexcept {
  return static_cast<int>(next().syscall(SYS_madvise, address, length, long{advice}));
}

void before_mlockall(int flags) noexcept {
  // The heap's new pages would be neither locked nor faulted in.
  if ((flags & MCL_FUTURE) != 0) stop_serving("the program has called mlockall");
}

void before_mmap(const void* address, std::size_t length, int flags) noexcept {
  if ((flags & MAP_FIXED) != 0) make_private_if_shared(address, length);
}

void before_mremap(const void* address, std::size_t length, std::size_t new_length, int flags,
                   const void* to) noexcept {
  make_private_if_shared(address, length);
  if ((flags & MREMAP_FIXED) != 0) make_private_if_shared(to, new_length);
}

}  // namespace

// The hooks of UCX and Open MPI make a call by its number after it has passed a function below. So
// each kind of care must be harmless the second time.
long make_system_call(long number, const SystemCallArguments& arguments) noexcept {
  const auto [first, second, third, fourth, fifth, sixth] = arguments;
  void* const address = std::bit_cast<void*>(first);
  const auto length = static_cast<std::size_t>(second);
  switch (number) {
    case SYS_madvise:
      return advise(address, length, static_cast<int>(third), madvise_by_number);
    case SYS_mprotect:
    case SYS_mlock:
    case SYS_mlock2:
      expect_settings_if_shared(address, length);
      break;
    case SYS_mlockall:
      before_mlockall(static_cast<int>(first));
      break;
    case SYS_mmap:
      before_mmap(address, length, static_cast<int>(fourth));
      break;
    case SYS_munmap:
      make_private_if_shared(address, length);
      break;
    case SYS_mremap:
      before_mremap(address, length, static_cast<std::size_t>(third), static_cast<int>(fourth),
                    std::bit_cast<void*>(fifth));
      break;
    case SYS_unshare:
    case SYS_setns:
      end_thread();
      break;
    default:
      break;
  }
  return next().syscall(number, first, second, third, fourth, fifth, sixth);
}

// These have a version that is not the default, so a program's references bind to them, and dlsym
// passes them by. UCX patches whatever code dlsym gives it. If that were this library's, it would
// miss glibc's own calls, as in free, and keep stale registrations.
__asm__(".symver versioned_madvise, madvise@" PINPOOL_FIRST_GLIBC_VERSION);
__asm__(".symver versioned_mmap, mmap@" PINPOOL_FIRST_GLIBC_VERSION);
__asm__(".symver versioned_mmap, mmap64@" PINPOOL_FIRST_GLIBC_VERSION);
__asm__(".symver versioned_mremap, mremap@" PINPOOL_FIRST_GLIBC_VERSION);
__asm__(".symver versioned_munmap, munmap@" PINPOOL_FIRST_GLIBC_VERSION);

// NOLINTBEGIN(misc-use-internal-linkage,readability-inconsistent-declaration-parameter-name)

PINPOOL_INTERPOSED int versioned_madvise(void* address, std::size_t length, int advice) noexcept {
  return advise(address, length, advice, next().madvise);
}

PINPOOL_INTERPOSED int mprotect(void* address, std::size_t length, int protection) noexcept {
  expect_settings_if_shared(address, length);
  return next().mprotect(address, length, protection);
}

PINPOOL_INTERPOSED int mlock(const void* address, std::size_t length) noexcept {
  expect_settings_if_shared(address, length);
  return next().mlock(address, length);
}

PINPOOL_INTERPOSED int mlock2(const void* address, std::size_t length, unsigned flags) noexcept {
  expect_settings_if_shared(address, length);
  return next().mlock2(address, length, flags);
}

PINPOOL_INTERPOSED int mlockall(int flags) noexcept {
  before_mlockall(flags);
  return next().mlockall(flags);
}

PINPOOL_INTERPOSED void* versioned_mmap(void* address, std::size_t length, int protection,
                                        int flags, int file, off_t offset) noexcept {
  before_mmap(address, length, flags);
  return next().mmap(address, length, protection, flags, file, offset);
}

PINPOOL_INTERPOSED int versioned_munmap(void* address, std::size_t length) noexcept {
  make_private_if_shared(address, length);
  return next().munmap(address, length);
}

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): glibc's is.
PINPOOL_INTERPOSED void* versioned_mremap(void* address, std::size_t length, std::size_t new_length,
                                          int flags, ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* const to = (flags & ~MREMAP_MAYMOVE) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  before_mremap(address, length, new_length, flags, to);
  return next().mremap(address, length, new_length, flags, to);
}

/// glibc keeps a thread's record in its stack, and writes to that in a child before any handler.
PINPOOL_INTERPOSED int pthread_attr_setstack(pthread_attr_t* attributes, void* stack,
                                             std::size_t size) noexcept {
  make_private_if_shared(stack, size);
  return next().pthread_attr_setstack(attributes, stack, size);
}

// NOLINTEND(misc-use-internal-linkage,readability-inconsistent-declaration-parameter-name)

}  // namespace pinpool::preload
