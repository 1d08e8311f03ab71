#include "preload/next.hpp"

#include <dlfcn.h>

namespace pinpool::preload {
namespace {

template <class Function>
void find(Function*& function, const char* name) noexcept {
  function = reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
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
  find(all.realloc, "realloc");
  find(all.aligned_alloc, "aligned_alloc");
  find(all.memalign, "memalign");
  find(all.posix_memalign, "posix_memalign");
  find(all.valloc, "valloc");
  find(all.malloc_usable_size, "malloc_usable_size");
  find(all.free, "free");
  find(all.malloc, "malloc");
}

const OptionalFunctions& next_optional() noexcept {
  static constinit OptionalFunctions all;
  static constinit bool has_looked = false;
  if (has_looked) return all;
  has_looked = true;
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
