/* Compiles only while the fixed core of the C interface has its names, types and values. */
#include <pinpool/pinpool.h>

/* NOLINTBEGIN(readability-implicit-bool-conversion): in C, a comparison is an int. */

#define SIGNATURE(function, ...) \
  _Static_assert(_Generic(&(function), __VA_ARGS__: 1, default: 0), #function)

SIGNATURE(pinpool_last_status, pinpool_status (*)(void));
SIGNATURE(pinpool_last_errno, int (*)(void));
SIGNATURE(pinpool_last_error, const char* (*)(void));
SIGNATURE(pinpool_version, const char* (*)(void));
SIGNATURE(pinpool_pool_create, pinpool_status (*)(const char*, const char*, pinpool_pool**));
SIGNATURE(pinpool_pool_open, pinpool_status (*)(const char*, const char*, pinpool_pool**));
SIGNATURE(pinpool_pool_close, void (*)(pinpool_pool*));
SIGNATURE(pinpool_pool_check, pinpool_status (*)(pinpool_pool*));
SIGNATURE(pinpool_pool_base, void* (*)(const pinpool_pool*));
SIGNATURE(pinpool_alloc, void* (*)(pinpool_pool*, size_t, size_t));
SIGNATURE(pinpool_realloc, void* (*)(pinpool_pool*, void*, size_t));
SIGNATURE(pinpool_free, pinpool_status (*)(pinpool_pool*, void*));
SIGNATURE(pinpool_offset, uint64_t (*)(const pinpool_pool*, const void*));
SIGNATURE(pinpool_address, void* (*)(const pinpool_pool*, uint64_t));
SIGNATURE(pinpool_registrar_create,
          pinpool_status (*)(int (*)(void*, const pinpool_pin_request*, void**),
                             int (*)(void*, void*), void*, const char*, pinpool_registrar**));
SIGNATURE(pinpool_registrar_destroy, void (*)(pinpool_registrar*));
SIGNATURE(pinpool_cache_create,
          pinpool_status (*)(pinpool_registrar*, const char*, pinpool_cache**));
SIGNATURE(pinpool_cache_destroy, pinpool_status (*)(pinpool_cache*));
SIGNATURE(pinpool_cache_acquire, pinpool_status (*)(pinpool_cache*, const void*, size_t, unsigned,
                                                    pinpool_registration**));
SIGNATURE(pinpool_cache_release, void (*)(pinpool_cache*, pinpool_registration*));
SIGNATURE(pinpool_registration_piece,
          pinpool_status (*)(const pinpool_registration*, const void*, pinpool_piece*));
SIGNATURE(pinpool_cache_counter, pinpool_status (*)(const pinpool_cache*, const char*, uint64_t*));

_Static_assert(PINPOOL_ACCESS_LOCAL_WRITE == 1 && PINPOOL_ACCESS_REMOTE_READ == 2 &&
                   PINPOOL_ACCESS_REMOTE_WRITE == 4 && PINPOOL_ACCESS_REMOTE_ATOMIC == 8,
               "access");
_Static_assert(offsetof(pinpool_pin_request, base) == 8 &&
                   offsetof(pinpool_pin_request, length) == 16 &&
                   offsetof(pinpool_pin_request, access) == 24,
               "pinpool_pin_request");
_Static_assert(offsetof(pinpool_piece, length) == 8 && offsetof(pinpool_piece, handle) == 16 &&
                   sizeof(pinpool_piece) == 24,
               "pinpool_piece");
_Static_assert(PINPOOL_OK == 0 && PINPOOL_INVALID_ARGUMENT == 1 && PINPOOL_OUT_OF_MEMORY == 2 &&
                   PINPOOL_LIMIT_REACHED == 3 && PINPOOL_NOT_FOUND == 4 &&
                   PINPOOL_ALREADY_EXISTS == 5 && PINPOOL_PERMISSION_DENIED == 6 &&
                   PINPOOL_UNSUPPORTED == 7 && PINPOOL_PEER_GONE == 8 && PINPOOL_TIMED_OUT == 9 &&
                   PINPOOL_CORRUPT == 10 && PINPOOL_SYSTEM_ERROR == 11 && PINPOOL_BUSY == 12 &&
                   PINPOOL_INTERRUPTED == 13 && PINPOOL_STATUS_MAX == 0x7fffffff,
               "pinpool_status");

/* NOLINTEND(readability-implicit-bool-conversion) */
