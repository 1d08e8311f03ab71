#include "preload/next.hpp"

#include <dlfcn.h>

#include "os/symbols.hpp"
#include "preload/direct_calls.hpp"

// NOLINTNEXTLINE(*-reserved-identifier,cert-dcl*,readability-identifier-naming)
extern "C" [[gnu::weak, gnu::visibility("default")]] std::size_t __sanitizer_get_allocated_size(
    const volatile void*);

namespace pinpool::preload {
namespace {

// The versions that glibc's allocator has, and other allocators lack.
constexpr const char* version_of_malloc = PINPOOL_FIRST_GLIBC_VERSION;
#ifdef __x86_64__
constexpr const char* version_of_aligned_alloc = "GLIBC_2.16";
#else
constexpr const char* version_of_aligned_alloc = version_of_malloc;
#endif

template <class Function>
void find(Function*& function, const char* name, const char* version = nullptr) noexcept {
  os::SymbolFinder(RTLD_NEXT, version)(function, name);
}

/// Whether libc_malloc_debug.so is the next allocator. A lookup without a version passes it by.
bool is_debugging_malloc() noexcept {
  void* const in_libc = ::dlvsym(RTLD_NEXT, "__libc_free", version_of_malloc);
  return ::dlsym(RTLD_NEXT, "free") == in_libc &&
         ::dlvsym(RTLD_NEXT, "free", version_of_malloc) != in_libc;
}

void find_block_functions(BlockFunctions& functions, const char* version) noexcept {
  find(functions.realloc, "realloc", version);
  find(functions.malloc_usable_size, "malloc_usable_size", version);
  find(functions.free, "free", version);
}

void find_allocator(NextFunctions& all) noexcept {
  const char* const version = is_debugging_malloc() ? version_of_malloc : nullptr;
  find_block_functions(glibc_functions, version_of_malloc);
  find(all.aligned_alloc, "aligned_alloc", version != nullptr ? version_of_aligned_alloc : nullptr);
  find(all.memalign, "memalign", version);
  find(all.posix_memalign, "posix_memalign", version);
  find(all.valloc, "valloc", version);
  find_block_functions(all, version);
  find(all.malloc, "malloc", version);
}

// Before any second thread, and before the program can have an error of dlerror to lose.
[[gnu::constructor]] void find_optional_functions() { next_optional(); }

}  // namespace

void find_next_functions() noexcept {
  has_next_functions = true;
  NextFunctions& all = next_functions;
  // The allocator's come last, since it may call the others as it starts.
  find(all.syscall, "syscall");
  find(all.mmap, "mmap");
  find(all.mremap, "mremap");
  find(all.munmap, "munmap");
  find(all.madvise, "madvise");
  find(all.mprotect, "mprotect");
  find(all.mlock, "mlock");
  find(all.mlock2, "mlock2");
  find(all.mlockall, "mlockall");
  find(all.pthread_attr_setstack, "pthread_attr_setstack");
  find(all.fork, "fork");
  find(all.clone, "clone");
  find(all.unshare, "unshare");
  find(all.setns, "setns");
  find_allocator(all);
  // Now, since the constructor of another library may load a plug-in before this one's has run.
  if (!has_sanitizer()) catch_direct_calls();
}

bool has_sanitizer() noexcept { return __sanitizer_get_allocated_size != nullptr; }

const OptionalFunctions& next_optional() noexcept {
  static constinit OptionalFunctions all;
  static constinit bool has_looked = false;
  if (has_looked) return all;
  has_looked = true;
  // A wrapper of free may look up its own next function at its first call. That would recurse if
  // the call were dlsym's, for the text of an error.
  next().free(next().malloc(1));
  find(all.fork_without_handlers, "_Fork");
  find(all.nallocx, "nallocx");
  find(all.mallocx, "mallocx");
  find(all.rallocx, "rallocx");
  find(all.xallocx, "xallocx");
  find(all.sallocx, "sallocx");
  find(all.dallocx, "dallocx");
  find(all.sdallocx, "sdallocx");
  (void)::dlerror();
  return all;
}

}  // namespace pinpool::preload
