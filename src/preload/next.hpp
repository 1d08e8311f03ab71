// The functions that this library stands in for, as the next library defines them.
#pragma once

#include <malloc.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#define PINPOOL_INTERPOSED extern "C" [[gnu::visibility("default")]]

namespace pinpool::preload {

/// The functions of an allocator that take one of its blocks.
struct BlockFunctions {
  void (*free)(void*) = [](void*) {};
  void* (*realloc)(void*, std::size_t) = nullptr;
  std::size_t (*malloc_usable_size)(void*) = nullptr;
};

/// Within dlsym, which may allocate and can do without, the defaults of malloc and free stand in.
struct NextFunctions : BlockFunctions {
  void* (*malloc)(std::size_t) = [](std::size_t) -> void* { return nullptr; };
  void* (*aligned_alloc)(std::size_t, std::size_t) = nullptr;
  void* (*memalign)(std::size_t, std::size_t) = nullptr;
  int (*posix_memalign)(void**, std::size_t, std::size_t) = nullptr;
  void* (*valloc)(std::size_t) = nullptr;
  void* (*mmap)(void*, std::size_t, int, int, int, off_t) = nullptr;
  void* (*mremap)(void*, std::size_t, std::size_t, int, ...) = nullptr;
  int (*munmap)(void*, std::size_t) = nullptr;
  int (*madvise)(void*, std::size_t, int) = nullptr;
  int (*mprotect)(void*, std::size_t, int) = nullptr;
  int (*mlock)(const void*, std::size_t) = nullptr;
  int (*mlock2)(const void*, std::size_t, unsigned) = nullptr;
  int (*mlockall)(int) = nullptr;
  int (*pthread_attr_setstack)(pthread_attr_t*, void*, std::size_t) = nullptr;
  pid_t (*fork)() = nullptr;
  int (*clone)(int (*)(void*), void*, int, void*, ...) = nullptr;
  long (*syscall)(long, ...) = nullptr;
  int (*unshare)(int) = nullptr;
  int (*setns)(int, int) = nullptr;
};

/// Null where they are missing.
struct OptionalFunctions {
  pid_t (*fork_without_handlers)() = nullptr;  // _Fork
  // The rest are jemalloc's.
  std::size_t (*nallocx)(std::size_t, int) = nullptr;  // tcmalloc has this one too.
  void* (*mallocx)(std::size_t, int) = nullptr;
  void* (*rallocx)(void*, std::size_t, int) = nullptr;
  std::size_t (*xallocx)(void*, std::size_t, std::size_t, int) = nullptr;
  std::size_t (*sallocx)(const void*, int) = nullptr;
  void (*dallocx)(void*, int) = nullptr;
  void (*sdallocx)(void*, std::size_t, int) = nullptr;
};

inline constinit NextFunctions next_functions;
/// glibc's own, whichever allocator is the next.
inline constinit BlockFunctions glibc_functions;
inline constinit std::atomic<bool> has_next_functions = false;

/// Looks all of them up at once, at the first call of any: before a constructor, and so before any
/// second thread. A later dlsym could wait for the loader's lock, or free the text of dlerror.
[[gnu::cold]] void find_next_functions() noexcept;

[[gnu::always_inline]] inline const NextFunctions& next() noexcept {
  if (!has_next_functions.load(std::memory_order_relaxed)) [[unlikely]]
    find_next_functions();
  return next_functions;
}

/// Looked up apart, since a lookup that fails is not safe within malloc: its error is translated,
/// under a lock of libc's that the caller may hold.
const OptionalFunctions& next_optional() noexcept;

/// Whether the program has a sanitizer with a malloc of its own, which must see every block.
bool has_sanitizer() noexcept;

}  // namespace pinpool::preload
