/* Errors, the version and the log. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_BASE_H
#define PINPOOL_C_BASE_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/export.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum pinpool_status {
  PINPOOL_OK = 0,
  PINPOOL_INVALID_ARGUMENT = 1,
  PINPOOL_OUT_OF_MEMORY = 2,
  PINPOOL_LIMIT_REACHED = 3,
  PINPOOL_NOT_FOUND = 4,
  PINPOOL_ALREADY_EXISTS = 5,
  PINPOOL_PERMISSION_DENIED = 6,
  PINPOOL_UNSUPPORTED = 7,
  PINPOOL_PEER_GONE = 8,
  PINPOOL_TIMED_OUT = 9,
  PINPOOL_CORRUPT = 10,
  PINPOOL_SYSTEM_ERROR = 11,
  PINPOOL_BUSY = 12,
  PINPOOL_INTERRUPTED = 13,
  PINPOOL_STATUS_MAX = 0x7fffffff /* keeps room for later values */
} pinpool_status;

/* The calling thread's last failure: its status, the system's errno (or 0), and what was tried,
 * why it failed and what would help. The text lasts until that thread's next failure. */
PINPOOL_API pinpool_status pinpool_last_status(void);
PINPOOL_API int pinpool_last_errno(void);
PINPOOL_API const char* pinpool_last_error(void);

/* The loaded library's version, as "MAJOR.MINOR.PATCH". */
PINPOOL_API const char* pinpool_version(void);

/* Timeouts are in nanoseconds; any negative one means this. */
#define PINPOOL_FOREVER (-1)

enum { PINPOOL_LOG_OFF = 0, PINPOOL_LOG_WARNING = 1, PINPOOL_LOG_INFO = 2, PINPOOL_LOG_DEBUG = 3 };

/* Sends the lines up to that level to the callback. With NULL, PINPOOL_LOG decides again what goes
 * to standard error. Calls come one at a time, on any thread, and under the library's locks, so
 * the callback must not call pinpool or wait for a thread that does. */
typedef void (*pinpool_log_fn)(void* context, int level, const char* line);
PINPOOL_API void pinpool_set_log_callback(int level, pinpool_log_fn callback, void* context);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
