/* pinpool's C interface.
 *
 * Options are "key=value" pairs separated by commas; a backslash escapes any character. NULL or
 * "" means the defaults. docs/options.md lists them.
 * Every function is thread-safe, apart from closing an object that is still in use.
 */
#ifndef PINPOOL_PINPOOL_H
#define PINPOOL_PINPOOL_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this header is C.
 */
#include <pinpool/export.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define PINPOOL_CAST(type, value) reinterpret_cast<type>(value)
extern "C" {
#else
#define PINPOOL_CAST(type, value) ((type)(value))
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

/* ---- Pools ---- */

typedef struct pinpool_pool pinpool_pool;

/* kind: "shared" or "private" ("window" and "cuda" give PINPOOL_UNSUPPORTED).
 * Example options: "name=frames,size=256MiB". */
PINPOOL_API pinpool_status pinpool_pool_create(const char* kind, const char* options,
                                               pinpool_pool** pool);
/* Joins the shared pool of that name. A name with a slash is a socket's path. Options include
 * timeout (how long to wait for the name to appear; the handshake has a limit of its own). With the
 * default, 0, an absent name gives PINPOOL_NOT_FOUND, and a pool that dies during the join gives
 * that or PINPOOL_PEER_GONE. */
PINPOOL_API pinpool_status pinpool_pool_open(const char* name, const char* options,
                                             pinpool_pool** pool);
/* Joins the shared pool that the options name, as it is, or else creates it. */
PINPOOL_API pinpool_status pinpool_pool_open_or_create(const char* options, pinpool_pool** pool);
/* A new close-on-exec descriptor to join by, which the caller closes. */
PINPOOL_API pinpool_status pinpool_pool_export_descriptor(pinpool_pool* pool, int* descriptor);
/* The descriptor stays the caller's, and stays usable. */
PINPOOL_API pinpool_status pinpool_pool_open_descriptor(int descriptor, const char* options,
                                                        pinpool_pool** pool);
/* Leaves the pool, once its senders, receivers, watches and pins are closed too. That drops this
 * member's holds. Blocks stay valid for the members that remain. */
PINPOOL_API void pinpool_pool_close(pinpool_pool* pool);
/* Verifies the bookkeeping. Exact while no member is at work; never a false PINPOOL_CORRUPT. */
PINPOOL_API pinpool_status pinpool_pool_check(pinpool_pool* pool);
PINPOOL_API void* pinpool_pool_base(const pinpool_pool* pool);
/* What can be allocated without growing. */
PINPOOL_API size_t pinpool_pool_size(const pinpool_pool* pool);
/* In bytes. name: "size", "max_size", "in_use", "high_water", "committed", "bookkeeping",
 * "page_size" or "piece_size". */
PINPOOL_API pinpool_status pinpool_pool_counter(pinpool_pool* pool, const char* name,
                                                uint64_t* value);
/* Asks the kernel where the pages are. *nodes is the array's length, and becomes the number of
 * entries that there are, which may be more. locked_bytes may be NULL. */
PINPOOL_API pinpool_status pinpool_pool_placement(pinpool_pool* pool, uint64_t* bytes_on_node,
                                                  size_t* nodes, uint64_t* locked_bytes);
/* Returns free pages that are not pinned to the system. bytes may be NULL. */
PINPOOL_API pinpool_status pinpool_pool_trim(pinpool_pool* pool, uint64_t* bytes);

/* Commits a range and keeps every member's trim off it. Caches and attachments do this themselves;
 * take one before a device pins pool memory in another way. */
typedef struct pinpool_pin pinpool_pin;
PINPOOL_API pinpool_status pinpool_pool_pin(pinpool_pool* pool, const void* address, size_t length,
                                            pinpool_pin** pin);
PINPOOL_API void pinpool_pin_close(pinpool_pin* pin);

/* ---- Blocks ---- */

/* NULL on failure. alignment: a power of two, or 0 for malloc's. Size 0 gives a unique block. */
PINPOOL_API void* pinpool_alloc(pinpool_pool* pool, size_t size, size_t alignment);
/* Waits for others to make room, and then fails with PINPOOL_TIMED_OUT. */
PINPOOL_API void* pinpool_alloc_wait(pinpool_pool* pool, size_t size, size_t alignment,
                                     int64_t timeout_ns);
/* Keeps malloc's alignment only. On failure returns NULL and leaves the block as it was. */
PINPOOL_API void* pinpool_realloc(pinpool_pool* pool, void* block, size_t size);
/* Any member may free any block. NULL is accepted. What is not a live block is refused, though a
 * second free cannot be told from a first once the address has been handed out again. Freeing or
 * reallocating a block that is held, queued or quarantined gives PINPOOL_BUSY. */
PINPOOL_API pinpool_status pinpool_free(pinpool_pool* pool, void* block);
/* How many bytes the block has room for: at least what was asked. */
PINPOOL_API pinpool_status pinpool_block_size(pinpool_pool* pool, const void* block, size_t* size);

/* An offset means the same block in every member. Outside the pool: UINT64_MAX, or NULL. */
PINPOOL_API uint64_t pinpool_offset(const pinpool_pool* pool, const void* address);
PINPOOL_API void* pinpool_address(const pinpool_pool* pool, uint64_t offset);

/* ---- Owners ---- */

/* Makes this member the owner of a block that came by its offset. NULL on failure. */
PINPOOL_API void* pinpool_adopt(pinpool_pool* pool, uint64_t offset);
/* No reclaim frees what the pool owns. */
PINPOOL_API pinpool_status pinpool_give_to_pool(pinpool_pool* pool, void* block);

typedef struct pinpool_extent {
  uint64_t offset;
  uint64_t size; /* its room, as pinpool_block_size tells it */
} pinpool_extent;

#define PINPOOL_THE_POOL 0
/* What a member, or PINPOOL_THE_POOL, owns. *count is the array's length, and becomes the number
 * of blocks, which may be more. Blocks that change meanwhile may be left out. */
PINPOOL_API pinpool_status pinpool_pool_blocks(pinpool_pool* pool, uint64_t owner,
                                               pinpool_extent* blocks, size_t* count);

/* ---- Shared blocks ---- */

/* Names one shared block, in plain bytes, without keeping it. Once the block has gone, it names
 * nothing, whatever comes to lie at that offset. */
typedef struct pinpool_reference {
  uint64_t offset;
  uint64_t generation; /* never 0 for a block */
} pinpool_reference;

/* What a call that takes a hold gives. Each needs one pinpool_drop; the last frees the block. */
typedef struct pinpool_held {
  void* block;
  size_t size; /* as given to pinpool_share */
  pinpool_reference reference;
} pinpool_held;

/* Turns a block, of which size bytes matter, into a shared one, and takes its first hold. */
PINPOOL_API pinpool_status pinpool_share(pinpool_pool* pool, void* block, size_t size,
                                         pinpool_held* held);
/* PINPOOL_NOT_FOUND if the block has gone. Neither this nor a drop ever waits. */
PINPOOL_API pinpool_status pinpool_hold(pinpool_pool* pool, pinpool_reference block,
                                        pinpool_held* held);
/* Refused if this member has no hold on the block. */
PINPOOL_API pinpool_status pinpool_drop(pinpool_pool* pool, pinpool_reference block);

/* A hold in plain bytes, to send by any way. It outlives its issuer, and can be redeemed once. */
typedef struct pinpool_ticket {
  pinpool_reference block;
  uint64_t serial;
} pinpool_ticket;

/* The ticket is a hold of its own; the caller's stays. */
PINPOOL_API pinpool_status pinpool_ticket_issue(pinpool_pool* pool, pinpool_reference block,
                                                pinpool_ticket* ticket);
/* PINPOOL_NOT_FOUND if it has been redeemed or cancelled. */
PINPOOL_API pinpool_status pinpool_ticket_redeem(pinpool_pool* pool, pinpool_ticket ticket,
                                                 pinpool_held* held);

/* ---- Roots ---- */

/* A root is a name under which the pool itself holds a shared block. */
#define PINPOOL_MAX_ROOT_NAME 80

/* PINPOOL_ALREADY_EXISTS if the name is taken. */
PINPOOL_API pinpool_status pinpool_root_publish(pinpool_pool* pool, const char* name,
                                                pinpool_reference block);
/* Publishes whether or not the name is taken. Unless expected is NULL, only if that is the root's
 * block now: PINPOOL_BUSY if it has another, and PINPOOL_NOT_FOUND if it has none. */
PINPOOL_API pinpool_status pinpool_root_replace(pinpool_pool* pool, const char* name,
                                                pinpool_reference block,
                                                const pinpool_reference* expected);
PINPOOL_API pinpool_status pinpool_root_remove(pinpool_pool* pool, const char* name,
                                               const pinpool_reference* expected);
PINPOOL_API pinpool_status pinpool_root_find(pinpool_pool* pool, const char* name,
                                             pinpool_held* held);

typedef struct pinpool_root {
  pinpool_reference block;
  size_t size;
  char name[PINPOOL_MAX_ROOT_NAME + 1];
} pinpool_root;

/* In the order of their names. *count is the array's length, and becomes the number of roots. */
PINPOOL_API pinpool_status pinpool_pool_roots(pinpool_pool* pool, pinpool_root* roots,
                                              size_t* count);

/* ---- Members ---- */

enum { PINPOOL_MEMBER_ALIVE = 0, PINPOOL_MEMBER_LEFT = 1, PINPOOL_MEMBER_DIED = 2 };

typedef struct pinpool_member {
  uint64_t id; /* never 0, and never used again in the pool */
  int32_t state;
  int32_t pid;           /* as the member saw it; for people, since PIDs are reused */
  int32_t device_writes; /* 0 or 1; see pinpool_pool_set_device_writes */
  int32_t quarantined;   /* 1 if it has been reclaimed, and what it had awaits the end of that */
} pinpool_member;

PINPOOL_API pinpool_status pinpool_pool_member_id(pinpool_pool* pool, uint64_t* id);
/* The live members, and those that have gone but may still have blocks, holds or tickets. *count is
 * the array's length, and becomes the number of members, which may be more. */
PINPOOL_API pinpool_status pinpool_pool_members(pinpool_pool* pool, pinpool_member* members,
                                                size_t* count);

/* Tells of the members that join, leave or die from its opening on. It keeps its pool open. A
 * child of fork must open its own. */
typedef struct pinpool_watch pinpool_watch;
PINPOOL_API pinpool_status pinpool_watch_open(pinpool_pool* pool, pinpool_watch** watch);
PINPOOL_API void pinpool_watch_close(pinpool_watch* watch);
/* Polls as readable when there is news. Do not read or close it. */
PINPOOL_API int pinpool_watch_descriptor(const pinpool_watch* watch);
/* The oldest news: an id and a PID, with PINPOOL_MEMBER_ALIVE for a member that has joined. Gives
 * PINPOOL_LIMIT_REACHED once if news was lost because nobody took it. */
PINPOOL_API pinpool_status pinpool_watch_next(pinpool_watch* watch, pinpool_member* member,
                                              int64_t timeout_ns);

/* Says whether a device may write to the pool for this member, and so may go on after its death.
 * If so, a reclaim quarantines what it owned and held. Turn it off before leaving: one that leaves
 * with it on keeps its holds until it is reclaimed by its id. */
PINPOOL_API pinpool_status pinpool_pool_set_device_writes(pinpool_pool* pool, int may_write);

enum {
  PINPOOL_RECLAIM_CANCEL_TICKETS = 1, /* those that the member issued and nobody has redeemed */
  PINPOOL_RECLAIM_END_QUARANTINE = 2  /* no device writes for the member any more */
};

typedef struct pinpool_reclaimed {
  uint64_t blocks; /* freed: those that it owned, and those that it was the last to hold */
  uint64_t bytes;
  uint64_t holds;              /* dropped */
  uint64_t tickets;            /* cancelled */
  uint64_t quarantined_blocks; /* of those that it owned, instead of being freed */
  uint64_t quarantined_bytes;
} pinpool_reclaimed;

#define PINPOOL_ALL_DEAD UINT64_MAX
/* Frees the blocks and drops the holds of one member that died or left (PINPOOL_BUSY if it is
 * alive), or with PINPOOL_ALL_DEAD of every member that died. Unknown flags are refused.
 * reclaimed may be NULL. */
PINPOOL_API pinpool_status pinpool_pool_reclaim(pinpool_pool* pool, uint64_t member, unsigned flags,
                                                pinpool_reclaimed* reclaimed);

/* ---- Channels ---- */

/* Whichever side comes first creates the channel. A call that would have to wait fails with
 * PINPOOL_PEER_GONE once after a member on the other side has died, and for as long as all of
 * them have gone (before the first one comes, it waits). */
typedef struct pinpool_sender pinpool_sender;
typedef struct pinpool_receiver pinpool_receiver;

#define PINPOOL_MAX_INLINE_BYTES 40

typedef struct pinpool_message {
  void* block;                 /* NULL, or a block that the receiving member now owns or holds */
  size_t block_size;           /* as the sender gave it */
  pinpool_reference reference; /* if the block came as a hold; else its generation is 0 */
  size_t size;                 /* of the inline bytes */
  unsigned char bytes[PINPOOL_MAX_INLINE_BYTES];
} pinpool_message;

PINPOOL_API pinpool_status pinpool_sender_open(pinpool_pool* pool, const char* channel,
                                               const char* options, pinpool_sender** sender);
PINPOOL_API void pinpool_sender_close(pinpool_sender* sender);
/* Sends a block (or NULL) of which block_size bytes matter, and size inline bytes. The channel
 * takes the block only on success. */
PINPOOL_API pinpool_status pinpool_send(pinpool_sender* sender, void* block, size_t block_size,
                                        const void* bytes, size_t size, int64_t timeout_ns);
/* The message gets a hold of its own, so the same block can be sent to any number of receivers. */
PINPOOL_API pinpool_status pinpool_send_hold(pinpool_sender* sender, pinpool_reference block,
                                             const void* bytes, size_t size, int64_t timeout_ns);

PINPOOL_API pinpool_status pinpool_receiver_open(pinpool_pool* pool, const char* channel,
                                                 const char* options, pinpool_receiver** receiver);
PINPOOL_API void pinpool_receiver_close(pinpool_receiver* receiver);
PINPOOL_API pinpool_status pinpool_receive(pinpool_receiver* receiver, pinpool_message* message,
                                           int64_t timeout_ns);

/* Polls as readable when a call would not have to wait. Do not read or close it. */
PINPOOL_API pinpool_status pinpool_sender_descriptor(pinpool_sender* sender, int* descriptor);
PINPOOL_API pinpool_status pinpool_receiver_descriptor(pinpool_receiver* receiver, int* descriptor);
/* How many live members have the other side open. */
PINPOOL_API pinpool_status pinpool_sender_peers(pinpool_sender* sender, size_t* peers);
PINPOOL_API pinpool_status pinpool_receiver_peers(pinpool_receiver* receiver, size_t* peers);
/* How many messages senders have discarded from the channel to make room. */
PINPOOL_API uint64_t pinpool_sender_dropped(const pinpool_sender* sender);
PINPOOL_API uint64_t pinpool_receiver_dropped(const pinpool_receiver* receiver);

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

/* Filled in by the library, which may add fields at the end. */
typedef struct pinpool_pin_request {
  size_t struct_size; /* how much of this struct the loaded library knows */
  void* base;
  size_t length;
  unsigned access; /* of the flags, only PINPOOL_RELAXED_ORDERING */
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

/* Has a device pin the pool, piece by piece, as far as it grows. A piece is pinned whole, so the
 * pool first grows to its end. Write access implies pinpool_pool_set_device_writes while it lasts.
 * Options: lazy and relaxed_ordering. notice may be NULL. The attachment keeps the pool open. */
PINPOOL_API pinpool_status pinpool_pool_attach(pinpool_pool* pool, pinpool_registrar* registrar,
                                               unsigned access, const char* options,
                                               pinpool_notice_fn notice, void* context,
                                               pinpool_attachment** attachment);
/* Unpins the pool. Free the blocks that were allocated with PINPOOL_BYPASS first. */
PINPOOL_API void pinpool_attachment_close(pinpool_attachment* attachment);

typedef struct pinpool_pinned_block {
  void* block;
  pinpool_keys keys; /* of its first piece, which is its only one unless it is larger than that */
  pinpool_registration* own; /* NULL without PINPOOL_BYPASS */
} pinpool_pinned_block;

/* As pinpool_alloc, and pins the block's pieces if they are not pinned yet. With PINPOOL_BYPASS
 * the block has whole pages, and keys that open nothing else. */
PINPOOL_API pinpool_status pinpool_attachment_alloc(pinpool_attachment* attachment, size_t size,
                                                    size_t alignment, unsigned flags,
                                                    pinpool_pinned_block* pinned);
/* The block may move. On failure it and its keys are as they were. */
PINPOOL_API pinpool_status pinpool_attachment_realloc(pinpool_attachment* attachment, size_t size,
                                                      unsigned flags, pinpool_pinned_block* pinned);
/* Ends the block's own registration, and frees it. Without one, pinpool_free does as well. */
PINPOOL_API pinpool_status pinpool_attachment_free(pinpool_attachment* attachment,
                                                   pinpool_pinned_block* pinned);

/* The keys of any address of the pool, in constant time. Pins its piece if it is not pinned yet.
 * They last as long as the attachment. */
PINPOOL_API pinpool_status pinpool_attachment_keys(pinpool_attachment* attachment,
                                                   const void* address, unsigned flags,
                                                   pinpool_keys* keys);
/* The pieces that are pinned, by address. Unless it is lazy, first pins what the pool has gained.
 * *count is the array's length, and becomes the number of pieces, which may be more. */
PINPOOL_API pinpool_status pinpool_attachment_pieces(pinpool_attachment* attachment,
                                                     pinpool_keys* pieces, size_t* count);

/* ---- Not for programs to use ---- */

PINPOOL_API void pinpool_cache_release_slowly(pinpool_cache* cache,
                                              pinpool_registration* registration);

/* Most releases are one store, which costs less than a call would. An even handle is a word to
 * clear, and a cache begins with a word that is set while releases need a closer look. A library
 * that works otherwise keeps that word set. */
extern __inline__ __attribute__((__gnu_inline__, __always_inline__)) void
pinpool_cache_release_inline(pinpool_cache* cache, pinpool_registration* registration) {
  const unsigned* needs_look = PINPOOL_CAST(const unsigned*, cache);
  if (!cache || !registration) return;
  if (__builtin_expect((PINPOOL_CAST(uintptr_t, registration) % 2 |
                        __atomic_load_n(needs_look, __ATOMIC_RELAXED)) != 0,
                       0)) {
    pinpool_cache_release_slowly(cache, registration);
    return;
  }
  __atomic_store_n(PINPOOL_CAST(uintptr_t*, registration), 0, __ATOMIC_RELEASE);
  /* Whoever sets the word puts a barrier on every thread before it looks for holds. */
  __atomic_signal_fence(__ATOMIC_SEQ_CST);
  if (__builtin_expect(__atomic_load_n(needs_look, __ATOMIC_RELAXED) != 0, 0)) {
    pinpool_cache_release_slowly(cache, NULL);
  }
}
#define pinpool_cache_release(cache, registration) pinpool_cache_release_inline(cache, registration)

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
