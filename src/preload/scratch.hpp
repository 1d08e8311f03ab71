// Scratch memory, from which the library's own operator new serves one thread for a while, so that
// it need not enter the next allocator. The caller lets only one thread have it at a time.
#pragma once

namespace pinpool::preload {

/// All that was in the scratch must have been deleted, or kept.
void open_scratch() noexcept;
/// What is in the scratch so far stays for good.
void keep_scratch() noexcept;
/// Later requests go to malloc again. What is in the scratch stays, and may be deleted.
void stop_filling_scratch() noexcept;

}  // namespace pinpool::preload
