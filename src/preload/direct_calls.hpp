// Calls that go straight to the next allocator, past the order in which the loader searches. A
// plug-in that was loaded with RTLD_DEEPBIND makes them, and so does ctypes' CDLL("libc.so.6").
#pragma once

#include <pinpool/result.hpp>

namespace pinpool::preload {

/// Has the next allocator's free, realloc and malloc_usable_size take the heap's blocks too, under
/// any of their names, for whoever looks them up from now on. If this fails, such a call could
/// crash, and so the heap must not serve. Call it before any second thread.
Result<> catch_direct_calls();

}  // namespace pinpool::preload
