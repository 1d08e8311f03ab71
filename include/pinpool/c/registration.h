/* Registrars, their cache and pinned pools. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_REGISTRATION_H
#define PINPOOL_C_REGISTRATION_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/pools.h>

#ifdef __cplusplus
#define PINPOOL_CAST(type, value) reinterpret_cast<type>(value)
#else
#define PINPOOL_CAST(type, value) ((type)(value))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Registrars ---- */

typedef struct pinpool_registrar pinpool_registrar;

/* Local read access is always granted. Bits 16 and up are flags; unknown bits are refused. */
enum {
  PINPOOL_ACCESS_LOCAL_WRITE = 1,
  PINPOOL_ACCESS_REMOTE_READ = 2,
  PINPOOL_ACCESS_REMOTE_WRITE = 4,
  PINPOOL_ACCESS_REMOTE_ATOMIC = 8,
  PINPOOL_BYPASS = 1 << 16,           /* a registration of its own, unpinned at its last release */
  PINPOOL_PERSIST = 1 << 17,          /* never evicted or merged */
  PINPOOL_RELAXED_ORDERING = 1 << 18, /* the device may reorder writes */
  PINPOOL_STRONG_ORDERING = 1 << 19 /* it may not; the default, unless an attachment has another */
};

enum { PINPOOL_MEMORY_HOST = 0, PINPOOL_MEMORY_CUDA = 1, PINPOOL_MEMORY_CUSTOM = 2 };

/* Filled in by the library, which may add fields at the end. */
typedef struct pinpool_pin_request {
  size_t struct_size; /* how much of this struct the loaded library knows */
  void* base;
  size_t length;
  unsigned access; /* of the flags, only PINPOOL_RELAXED_ORDERING */
  int memory;      /* PINPOOL_MEMORY_HOST or PINPOOL_MEMORY_CUDA */
  int device;      /* the GPU's ordinal, or -1 */
} pinpool_pin_request;

/* Both return 0 or an errno value. From pin, ENOMEM and EAGAIN mean "evict something and try
 * again"; a pin whose unpin fails stays counted, and a flush reports it. Callbacks may allocate,
 * free and unmap memory, but not call the object that runs them. Any handle value is allowed,
 * NULL too. */
typedef int (*pinpool_pin_fn)(void* context, const pinpool_pin_request* request, void** handle);
typedef int (*pinpool_unpin_fn)(void* context, void* handle);

/* Options: max_piece (the most that one pin may cover), overlap (no: the device cannot pin a page
 * twice) and threads. With threads=caller, the default, callbacks run one at a time and only
 * inside the program's own pinpool calls. With threads=any they may run at once, and on the
 * library's threads. */
PINPOOL_API pinpool_status pinpool_registrar_create(pinpool_pin_fn pin, pinpool_unpin_fn unpin,
                                                    void* context, const char* options,
                                                    pinpool_registrar** registrar);
/* Memory regions of the caller's protection domain, which outlives them. A handle is the ibv_mr.
 * Options: max_piece and on_demand. */
struct ibv_pd;
PINPOOL_API pinpool_status pinpool_registrar_create_verbs(struct ibv_pd* domain,
                                                          const char* options,
                                                          pinpool_registrar** registrar);
/* Fixed buffers of the caller's ring, given by its descriptor (liburing's ring_fd). A piece's lkey
 * and handle are the buffer's index. Options: first_slot, slots and max_piece. */
PINPOOL_API pinpool_status pinpool_registrar_create_io_uring(int ring, const char* options,
                                                             pinpool_registrar** registrar);
/* Page-locks host memory for every CUDA context. Options: device and max_piece. */
PINPOOL_API pinpool_status pinpool_registrar_create_cuda(const char* options,
                                                         pinpool_registrar** registrar);
PINPOOL_API void pinpool_registrar_destroy(pinpool_registrar* registrar);
PINPOOL_API size_t pinpool_registrar_max_piece(const pinpool_registrar* registrar);
/* 1 if the device follows the page tables instead of pinning pages. */
PINPOOL_API int pinpool_registrar_is_on_demand(const pinpool_registrar* registrar);

/* What one pin covers. A request whose pages fit in max_piece lies in one piece, unless the
 * registrar has overlap=no. */
typedef struct pinpool_piece {
  void* base;
  size_t length;
  void* handle;
} pinpool_piece;

typedef struct pinpool_keys {
  pinpool_piece piece;
  uint32_t lkey; /* both are 0 with a registrar of callbacks */
  uint32_t rkey;
  unsigned access;
} pinpool_keys;

enum {
  PINPOOL_PIECE_PINNED = 0,   /* before anyone is given its keys */
  PINPOOL_PIECE_UNPINNING = 1 /* while its keys still work */
};

/* Calls come one at a time, on the threads on which the registrar's may. The function must not call
 * the cache or attachment that runs it. */
typedef void (*pinpool_notice_fn)(void* context, int event, const pinpool_keys* keys);

/* ---- The registration cache ---- */

typedef struct pinpool_cache pinpool_cache;
typedef struct pinpool_registration pinpool_registration;

/* Options: max_bytes, max_entries, leave_pinned, validation=strict|relaxed, monitor=auto|off|manual
 * and print_stats. In a child of fork a cache starts empty, and leaves the parent's pins alone. */
PINPOOL_API pinpool_status pinpool_cache_create(pinpool_registrar* registrar, const char* options,
                                                pinpool_cache** cache);
PINPOOL_API pinpool_status pinpool_cache_create_with_notice(pinpool_registrar* registrar,
                                                            const char* options,
                                                            pinpool_notice_fn notice, void* context,
                                                            pinpool_cache** cache);
/* Unpins everything. While a registration is held: PINPOOL_BUSY, and nothing changes. If the
 * registrar refuses to unpin, that is the error, and the cache stays for another try. A release on
 * another thread uses the cache until it has returned. */
PINPOOL_API pinpool_status pinpool_cache_destroy(pinpool_cache* cache);

/* A registration that covers the whole range and pins the pages that are mapped there now. */
PINPOOL_HOT_API pinpool_status pinpool_cache_acquire(pinpool_cache* cache, const void* address,
                                                     size_t length, unsigned access,
                                                     pinpool_registration** registration);

typedef struct pinpool_request {
  const void* address;
  size_t length;
  unsigned access;
} pinpool_request;

/* All or none, with one strict check for all. */
PINPOOL_API pinpool_status pinpool_cache_acquire_batch(pinpool_cache* cache,
                                                       const pinpool_request* requests,
                                                       size_t count,
                                                       pinpool_registration** registrations);
/* As acquire, but gives PINPOOL_NOT_FOUND instead of registering. */
PINPOOL_API pinpool_status pinpool_cache_find(pinpool_cache* cache, const void* address,
                                              size_t length, unsigned access,
                                              pinpool_registration** registration);
/* Every valid entry that has a page of the range, by address. *count is the array's length, and
 * becomes the number of entries, which may be more. Release those that the array got. */
PINPOOL_API pinpool_status pinpool_cache_find_overlapping(pinpool_cache* cache, const void* address,
                                                          size_t length,
                                                          pinpool_registration** registrations,
                                                          size_t* count);
/* Gives another handle of the same entry, valid or not, which needs a release of its own. */
PINPOOL_API pinpool_registration* pinpool_registration_retain(
    const pinpool_registration* registration);
/* Any thread may release, also after the one that acquired has ended. NULL is accepted. */
PINPOOL_API void pinpool_cache_release(pinpool_cache* cache, pinpool_registration* registration);
/* Takes the entry out of the cache, and releases it. Other holders keep it until they release. */
PINPOOL_API void pinpool_cache_deregister(pinpool_cache* cache, pinpool_registration* registration);

/* The piece under an address. */
PINPOOL_API pinpool_status pinpool_registration_piece(const pinpool_registration* registration,
                                                      const void* address, pinpool_piece* piece);
PINPOOL_API pinpool_status pinpool_registration_keys(const pinpool_registration* registration,
                                                     const void* address, pinpool_keys* keys);
/* By address. *count is the array's length, and becomes the number of pieces, which may be more. */
PINPOOL_API pinpool_status pinpool_registration_pieces(const pinpool_registration* registration,
                                                       pinpool_keys* pieces, size_t* count);

/* Says that the pages of a range change. Its entries are hidden, and unpinned once idle. */
PINPOOL_API pinpool_status pinpool_cache_invalidate(pinpool_cache* cache, const void* address,
                                                    size_t length);

typedef struct pinpool_leftover {
  pinpool_keys keys;
  int unpin_errno; /* why the registrar refused, or 0 if a registration holds it */
} pinpool_leftover;

/* Unpins every idle entry, persistent ones too, and tells what stays pinned. *count is the array's
 * length, and becomes the number of pieces that stay, which may be more. */
PINPOOL_API pinpool_status pinpool_cache_flush(pinpool_cache* cache, pinpool_leftover* leftovers,
                                               size_t* count);

/* Polls as readable while something waits to be unpinned that the library's own thread may not
 * unpin. Do not read or close it. A child of fork must ask again. */
PINPOOL_API pinpool_status pinpool_cache_descriptor(pinpool_cache* cache, int* descriptor);
/* Unpins that, and tells how many pieces; unpinned may be NULL. Misses do the same. */
PINPOOL_API pinpool_status pinpool_cache_progress(pinpool_cache* cache, size_t* unpinned);

/* name: "hit", "valid", "invalid", "miss", "evicted", "found", "notfound", "uncached",
 * "invalidated", "entries" or "bytes_pinned". */
PINPOOL_API pinpool_status pinpool_cache_counter(const pinpool_cache* cache, const char* name,
                                                 uint64_t* value);
/* Why memory was last left uncached without being asked to, or "". The text lasts for ever. */
PINPOOL_API const char* pinpool_cache_fallback(const pinpool_cache* cache);

/* ---- Pinned pools ---- */

typedef struct pinpool_attachment pinpool_attachment;

/* Has a device pin the pool, piece by piece, as far as it grows. With a registrar that has
 * overlap=no, or a piece_size of up to 64 MiB, the pool first grows to its last piece's end. On
 * failure it is as it was. Write access implies pinpool_pool_set_device_writes while it lasts.
 * Options: lazy and relaxed_ordering. notice may be NULL. The attachment keeps the pool open. */
PINPOOL_API pinpool_status pinpool_pool_attach(pinpool_pool* pool, pinpool_registrar* registrar,
                                               unsigned access, const char* options,
                                               pinpool_notice_fn notice, void* context,
                                               pinpool_attachment** attachment);
/* Unpins the pool. Free the blocks that were allocated with PINPOOL_BYPASS first. */
PINPOOL_API void pinpool_attachment_close(pinpool_attachment* attachment);

typedef struct pinpool_pinned_block {
  void* block;
  pinpool_keys keys;         /* of its first piece, which has all of a block of up to piece_size */
  pinpool_registration* own; /* NULL without PINPOOL_BYPASS */
} pinpool_pinned_block;

/* As pinpool_alloc, and pins the block's pieces if they are not pinned yet. With PINPOOL_BYPASS
 * the block has whole pages, and keys that open nothing else. */
PINPOOL_API pinpool_status pinpool_attachment_alloc(pinpool_attachment* attachment, size_t size,
                                                    size_t alignment, unsigned flags,
                                                    pinpool_pinned_block* pinned);
/* The same, but waits for others to make room, and then fails with PINPOOL_TIMED_OUT. The timeout
 * does not cut a pin short. */
PINPOOL_API pinpool_status pinpool_attachment_alloc_wait(pinpool_attachment* attachment,
                                                         size_t size, size_t alignment,
                                                         unsigned flags, int64_t timeout_ns,
                                                         pinpool_pinned_block* pinned);
/* The block may move. On failure it and its keys are as they were. */
PINPOOL_API pinpool_status pinpool_attachment_realloc(pinpool_attachment* attachment, size_t size,
                                                      unsigned flags, pinpool_pinned_block* pinned);
/* Ends the block's own registration, and frees it. Without one, pinpool_free does as well. */
PINPOOL_API pinpool_status pinpool_attachment_free(pinpool_attachment* attachment,
                                                   pinpool_pinned_block* pinned);

/* The keys of any address of the pool. Pins its piece if it is not pinned yet. Every byte of a live
 * block of up to piece_size gives the same piece each time, which has the whole block.
 * The keys last as long as the attachment, or until a checkpoint. */
PINPOOL_API pinpool_status pinpool_attachment_keys(pinpool_attachment* attachment,
                                                   const void* address, unsigned flags,
                                                   pinpool_keys* keys);
/* The pieces that are pinned, by address. Unless it is lazy, first pins what the pool has gained.
 * Of those with the same base and ordering, each has all of the one before, and more.
 * *count is the array's length, and becomes the number of pieces, which may be more. */
PINPOOL_API pinpool_status pinpool_attachment_pieces(pinpool_attachment* attachment,
                                                     pinpool_keys* pieces, size_t* count);

/* ---- Not for programs to use ---- */

PINPOOL_API void pinpool_cache_release_slowly(pinpool_cache* cache,
                                              pinpool_registration* registration);

/* Most releases are one store, which costs less than a call would. An even handle is a word to
 * clear, and a cache begins with a word that is set while releases need a closer look. A library
 * that works otherwise keeps that word set. Whoever sets it puts a barrier on every thread before
 * it looks for holds. */
#define PINPOOL_RELEASE(cache, handle, slowly)                               \
  const unsigned* needs_look = PINPOOL_CAST(const unsigned*, cache);         \
  if (!(cache) || !(handle)) return;                                         \
  if (__builtin_expect((PINPOOL_CAST(uintptr_t, handle) % 2 |                \
                        __atomic_load_n(needs_look, __ATOMIC_RELAXED)) != 0, \
                       0)) {                                                 \
    slowly(cache, handle);                                                   \
    return;                                                                  \
  }                                                                          \
  __atomic_store_n(PINPOOL_CAST(uintptr_t*, handle), 0, __ATOMIC_RELEASE);   \
  __atomic_signal_fence(__ATOMIC_SEQ_CST);                                   \
  if (__builtin_expect(__atomic_load_n(needs_look, __ATOMIC_RELAXED) != 0, 0)) slowly(cache, NULL)
#define PINPOOL_INLINE extern __inline__ __attribute__((__gnu_inline__, __always_inline__))

PINPOOL_INLINE void pinpool_cache_release_inline(pinpool_cache* cache,
                                                 pinpool_registration* registration) {
  PINPOOL_RELEASE(cache, registration, pinpool_cache_release_slowly);
}
#define pinpool_cache_release(cache, registration) pinpool_cache_release_inline(cache, registration)

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
