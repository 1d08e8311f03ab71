#pragma once

#include <pinpool/export.h>

namespace pinpool {

enum class LogLevel : int { off = 0, warning = 1, info = 2, debug = 3 };

/// `line` has no control characters, and lasts for the call.
using LogCallback = void (*)(void* context, LogLevel level, const char* line);

/// Sends the lines up to `level` to the callback. With null, PINPOOL_LOG decides again what goes
/// to standard error. Once this returns, the old callback is not running.
///
/// Calls come one at a time, on any thread, and under the library's locks. So the callback must
/// not throw, call pinpool, or wait for a thread that does.
PINPOOL_API void set_log_callback(LogLevel level, LogCallback callback,
                                  void* context = nullptr) noexcept;

}  // namespace pinpool
