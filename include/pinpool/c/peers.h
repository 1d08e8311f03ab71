/* Other processes' memory. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_PEERS_H
#define PINPOOL_C_PEERS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/registration.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Exposing ---- */

/* Rights: what a peer may do. They share no bit with a device's PINPOOL_ACCESS_ flags, so either
 * kind in the other's place gives PINPOOL_INVALID_ARGUMENT. */
enum { PINPOOL_READ = 1 << 8, PINPOOL_WRITE = 1 << 9 };

/* Plain bytes, which grant a range and rights to processes of the same user on this host. */
#define PINPOOL_TOKEN_SIZE 32
typedef struct pinpool_token {
  uint64_t words[PINPOOL_TOKEN_SIZE / 8];
} pinpool_token;

/* For bytes that came from outside: refuses what is truncated, damaged or of another host. */
PINPOOL_API pinpool_status pinpool_token_parse(const void* bytes, size_t size,
                                               pinpool_token* token);

/* Host or CUDA memory, which must stay allocated until the token is revoked. */
PINPOOL_API pinpool_status pinpool_expose(const void* address, size_t length, unsigned rights,
                                          pinpool_token* token);
/* All the host memory that this process has or will have. */
PINPOOL_API pinpool_status pinpool_expose_address_space(unsigned rights, pinpool_token* token);

#define PINPOOL_MAX_IMPORTER_NAME 32
#define PINPOOL_MAX_HANDLE_SIZE 512

/* An allocation as an importer of the program's own knows it. Other bytes at the same addresses
 * mean that it has been freed. */
typedef struct pinpool_handle {
  uint64_t address; /* of the whole allocation, in its owner */
  size_t length;
  const void* bytes;
  size_t size;
  /* NULL, unless the handle needs one. It stays the owner's; an importer gets a copy that lasts for
   * its call. */
  const int* descriptor;
} pinpool_handle;

/* A part of that allocation, for peers that have an importer of that name. */
PINPOOL_API pinpool_status pinpool_expose_handle(const void* address, size_t length,
                                                 unsigned rights, const char* importer,
                                                 const pinpool_handle* handle,
                                                 pinpool_token* token);

/* Refuses new uses; mappings that exist stay, and a write that is under way goes on.
 * PINPOOL_NOT_FOUND unless it is a live token of this process. */
PINPOOL_API pinpool_status pinpool_revoke(const pinpool_token* token);
/* Revokes the tokens that overlap the range, but for those of the whole address space, and has
 * peers close their mappings of it. PINPOOL_OK means that no peer maps it or is writing to
 * it, so that it may be freed. While one holds a mapping that overlaps it, if only for the sake of
 * a neighbour: PINPOOL_TIMED_OUT; call it again. */
PINPOOL_API pinpool_status pinpool_withdraw(const void* address, size_t length, int64_t timeout_ns);
/* Lets, or no longer lets, all of this user's processes trace this one, which CMA needs under
 * Yama's ptrace_scope 1. */
PINPOOL_API pinpool_status pinpool_allow_ptrace(int allowed);

/* ---- The import cache ---- */

typedef struct pinpool_peers pinpool_peers;
typedef struct pinpool_mapping pinpool_mapping;

/* Options: max_bytes, max_entries, leave_pinned, attach_alignment, copy=auto|map|cma|bounce, xpmem,
 * device, stall_timeout and print_stats. In a child of fork it starts empty. */
PINPOOL_API pinpool_status pinpool_peers_create(const char* options, pinpool_peers** peers);
/* While a mapping is held: PINPOOL_BUSY, and nothing changes. A release on another thread uses the
 * cache until it has returned. */
PINPOOL_API pinpool_status pinpool_peers_destroy(pinpool_peers* peers);

/* Both return 0 or an errno value. From open, ENOMEM and EEXIST mean "close something and try
 * again". They run one at a time, also on the library's threads, and must not call this cache. peer
 * is as in pinpool_grant. */
typedef int (*pinpool_open_fn)(void* context, uint64_t peer, const pinpool_handle* handle,
                               void** local);
typedef int (*pinpool_close_fn)(void* context, void* local);
PINPOOL_API pinpool_status pinpool_peers_add_importer(pinpool_peers* peers, const char* name,
                                                      pinpool_open_fn open, pinpool_close_fn close,
                                                      void* context);

typedef struct pinpool_grant {
  uint64_t address; /* in the owner */
  size_t length;
  unsigned rights;
  int memory;    /* a PINPOOL_MEMORY_ value */
  uint64_t peer; /* the same in all tokens of one process */
} pinpool_grant;

PINPOOL_API pinpool_status pinpool_peers_describe(pinpool_peers* peers, const pinpool_token* token,
                                                  pinpool_grant* grant);

/* Maps any part of a token's range, named by the owner's address; *local is where that byte is
 * here. rights: what the caller needs, and PINPOOL_BYPASS or PINPOOL_PERSIST. Gives
 * PINPOOL_UNSUPPORTED where nothing can map, and copying still works. For a token of this process,
 * *local is the address itself and *mapping is NULL. */
PINPOOL_HOT_API pinpool_status pinpool_peers_map(pinpool_peers* peers, const pinpool_token* token,
                                                 uint64_t address, size_t length, unsigned rights,
                                                 void** local, pinpool_mapping** mapping);
/* As map, but gives PINPOOL_NOT_FOUND instead of mapping, and always without leave_pinned. */
PINPOOL_API pinpool_status pinpool_peers_find(pinpool_peers* peers, const pinpool_token* token,
                                              uint64_t address, size_t length, unsigned rights,
                                              void** local, pinpool_mapping** mapping);
/* Gives another handle of the same mapping, which needs a release of its own. */
PINPOOL_API pinpool_mapping* pinpool_mapping_retain(const pinpool_mapping* mapping);
/* Any thread may release. NULL is accepted. */
PINPOOL_API void pinpool_peers_release(pinpool_peers* peers, pinpool_mapping* mapping);

/* These three take mappings out of the cache, persistent ones too; each closes once it is idle. The
 * token only names the peer, and may have been revoked. */
PINPOOL_API pinpool_status pinpool_peers_drop_range(pinpool_peers* peers,
                                                    const pinpool_token* token, uint64_t address,
                                                    size_t length);
PINPOOL_API pinpool_status pinpool_peers_drop(pinpool_peers* peers, const pinpool_token* token);
PINPOOL_API pinpool_status pinpool_peers_flush(pinpool_peers* peers);

/* name: "hit", "valid", "invalid", "miss", "evicted", "found", "notfound", "entries",
 * "bytes_mapped", "peers", "cma_copies" or "bounce_copies". */
PINPOOL_API pinpool_status pinpool_peers_counter(const pinpool_peers* peers, const char* name,
                                                 uint64_t* value);

/* ---- Copying ---- */

enum {
  PINPOOL_COPY_AUTO = 0, /* as the option `copy` says; by default the fastest that works */
  PINPOOL_COPY_MAP = 1,
  PINPOOL_COPY_CMA = 2,
  PINPOOL_COPY_BOUNCE = 3
};

/* After a failure, any part of the bytes may have been copied. */
PINPOOL_HOT_API pinpool_status pinpool_peers_read(pinpool_peers* peers, const pinpool_token* token,
                                                  uint64_t address, void* into, size_t length,
                                                  int copy);
PINPOOL_HOT_API pinpool_status pinpool_peers_write(pinpool_peers* peers, const pinpool_token* token,
                                                   uint64_t address, const void* from,
                                                   size_t length, int copy);

typedef struct pinpool_remote_range {
  uint64_t address;
  size_t length;
} pinpool_remote_range;

/* The two lists have as many bytes, and may divide them differently. */
PINPOOL_API pinpool_status pinpool_peers_readv(pinpool_peers* peers, const pinpool_token* token,
                                               const pinpool_remote_range* remote,
                                               size_t remote_count, const struct iovec* local,
                                               size_t local_count, int copy);
PINPOOL_API pinpool_status pinpool_peers_writev(pinpool_peers* peers, const pinpool_token* token,
                                                const pinpool_remote_range* remote,
                                                size_t remote_count, const struct iovec* local,
                                                size_t local_count, int copy);

enum {
  PINPOOL_WAY_LOCAL = 0,
  PINPOOL_WAY_POOL = 1,
  PINPOOL_WAY_XPMEM = 2,
  PINPOOL_WAY_CMA = 3,
  PINPOOL_WAY_BOUNCE = 4,
  PINPOOL_WAY_CUDA_IPC = 5,
  PINPOOL_WAY_CUDA_VMM = 6,
  PINPOOL_WAY_IMPORTER = 7
};

/* The way that a copy of the range would take now. */
PINPOOL_API pinpool_status pinpool_peers_way(pinpool_peers* peers, const pinpool_token* token,
                                             uint64_t address, size_t length, int* way);
/* Such as "cma". NULL for what is no way. */
PINPOOL_API const char* pinpool_way_name(int way);
/* Why a copy last fell back to the bounce buffer, or "". The text lasts for ever. */
PINPOOL_API const char* pinpool_peers_fallback(const pinpool_peers* peers);

/* ---- Not for programs to use ---- */

PINPOOL_API void pinpool_peers_release_slowly(pinpool_peers* peers, pinpool_mapping* mapping);

PINPOOL_INLINE void pinpool_peers_release_inline(pinpool_peers* peers, pinpool_mapping* mapping) {
  PINPOOL_RELEASE(peers, mapping, pinpool_peers_release_slowly);
}
#define pinpool_peers_release(peers, mapping) pinpool_peers_release_inline(peers, mapping)

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
