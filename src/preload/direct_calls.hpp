// Calls that go straight to libc or the next allocator, past the order in which the loader
// searches. A plug-in that was loaded with RTLD_DEEPBIND makes them, and so does ctypes'
// CDLL("libc.so.6").
#pragma once

#include <pinpool/result.hpp>

namespace pinpool::preload {

/// Has free, realloc and malloc_usable_size of the next allocator and of glibc take the heap's
/// blocks too, under any of their names, for whoever looks them up from now on. libc's forks
/// and its calls that protect or lock pages lead here too. It allocates nothing.
void catch_direct_calls() noexcept;
/// Fails if the program may make a direct call that is not caught. The heap must not serve then.
Result<> check_direct_calls();

}  // namespace pinpool::preload
