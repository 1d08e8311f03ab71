/* Pools, blocks, members and channels. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_POOLS_H
#define PINPOOL_C_POOLS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Pools ---- */

typedef struct pinpool_pool pinpool_pool;

/* kind: "shared", "private", "window" or "cuda". Example options: "name=frames,size=256MiB",
 * "restore=frames.snapshot", and for a window "pci=03:00.0,bar=2" or "path=FILE,offset=1MiB". */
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
/* Another handle of the open pool in which an address lies. Close it too. */
PINPOOL_API pinpool_status pinpool_pool_find(const void* address, pinpool_pool** pool);
/* Leaves the pool, once its other handles, senders, receivers, watches and anchors are closed too.
 * That drops this member's holds. Blocks stay valid for the members that remain. */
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
/* Returns free pages that are neither pinned nor anchored to the system, once every member has told
 * the libraries in its process; PINPOOL_TIMED_OUT if one is stopped. bytes may be NULL. */
PINPOOL_API pinpool_status pinpool_pool_trim(pinpool_pool* pool, uint64_t* bytes);

typedef struct pinpool_snapshot_summary {
  uint64_t blocks;
  uint64_t bytes; /* of those blocks */
  uint64_t roots;
} pinpool_snapshot_summary;

/* Saves a shared pool's roots and live blocks, for the option restore. The file replaces an older
 * one only once it is whole. PINPOOL_BUSY, and the older file stays, if blocks, their bytes or
 * roots keep changing. Options: timeout (how long to try), sync, and fuzzy=on, which accepts writes
 * to blocks during the save. summary may be NULL. */
PINPOOL_API pinpool_status pinpool_pool_snapshot(pinpool_pool* pool, const char* file,
                                                 const char* options,
                                                 pinpool_snapshot_summary* summary);

/* Commits a range and keeps every member's trim off it. Caches and attachments do this themselves;
 * take one before a device pins pool memory in another way. */
typedef struct pinpool_anchor pinpool_anchor;
PINPOOL_API pinpool_status pinpool_pool_anchor(pinpool_pool* pool, const void* address,
                                               size_t length, pinpool_anchor** anchor);
PINPOOL_API void pinpool_anchor_close(pinpool_anchor* anchor);

/* ---- Blocks ---- */

/* NULL on failure. alignment: a power of two, or 0 for malloc's. Size 0 gives a unique block. */
PINPOOL_API void* pinpool_alloc(pinpool_pool* pool, size_t size, size_t alignment);
/* Waits for others to make room, and then fails with PINPOOL_TIMED_OUT. */
PINPOOL_API void* pinpool_alloc_wait(pinpool_pool* pool, size_t size, size_t alignment,
                                     int64_t timeout_ns);
/* The blocks of those two are raw: they outlast this member, until a reclaim. This one's is scoped:
 * once the member has died or left, it is freed when room is needed. But all of a member's blocks
 * count as raw once it has called pinpool_offset or pinpool_pool_base. With a timeout of 0 it fails
 * as pinpool_alloc does, and otherwise as pinpool_alloc_wait. */
PINPOOL_API void* pinpool_alloc_scoped(pinpool_pool* pool, size_t size, size_t alignment,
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

/* Copies between the program's memory and any range of the pool, in the way that its kind of memory
 * needs. The ranges do not overlap. What is copied in is ordered before later stores. */
PINPOOL_API pinpool_status pinpool_copy_in(pinpool_pool* pool, void* to, const void* from,
                                           size_t length);
PINPOOL_API pinpool_status pinpool_copy_out(pinpool_pool* pool, void* to, const void* from,
                                            size_t length);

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
/* Those that this member has issued and nobody has redeemed. Redeeming them takes them back.
 * *count is the array's length, and becomes the number of tickets, which may be more. */
PINPOOL_API pinpool_status pinpool_pool_tickets(pinpool_pool* pool, pinpool_ticket* tickets,
                                                size_t* count);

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
  int32_t quarantined;   /* 1 if some of what it had is in quarantine */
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
 * If so, all that it owned and held goes into quarantine instead of being freed. Caches and
 * attachments need no such call. Turn it off before leaving. */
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
 * alive), or with PINPOOL_ALL_DEAD of every member that died. What a peer maps or a child of fork
 * has inherited is freed only once that has ended. Unknown flags are refused. reclaimed may be
 * NULL. */
PINPOOL_API pinpool_status pinpool_pool_reclaim(pinpool_pool* pool, uint64_t member, unsigned flags,
                                                pinpool_reclaimed* reclaimed);

/* ---- Channels ---- */

/* Whichever side comes first creates the channel. A call that would have to wait fails with
 * PINPOOL_PEER_GONE once after a member on the other side has died, and for as long as all of
 * them have gone (before the first one comes, it waits). For a death, the errno is EOWNERDEAD. */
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
/* The same, but a block that comes is scoped, as one of pinpool_alloc_scoped is. */
PINPOOL_API pinpool_status pinpool_receive_scoped(pinpool_receiver* receiver,
                                                  pinpool_message* message, int64_t timeout_ns);

/* Polls as readable when a call would not have to wait. Do not read or close it. */
PINPOOL_API pinpool_status pinpool_sender_descriptor(pinpool_sender* sender, int* descriptor);
PINPOOL_API pinpool_status pinpool_receiver_descriptor(pinpool_receiver* receiver, int* descriptor);
/* How many live members have the other side open. */
PINPOOL_API pinpool_status pinpool_sender_peers(pinpool_sender* sender, size_t* peers);
PINPOOL_API pinpool_status pinpool_receiver_peers(pinpool_receiver* receiver, size_t* peers);
/* How many messages senders have discarded from the channel to make room. */
PINPOOL_API uint64_t pinpool_sender_dropped(const pinpool_sender* sender);
PINPOOL_API uint64_t pinpool_receiver_dropped(const pinpool_receiver* receiver);
/* Discards what waits in the channels that no live member has open to receive. messages, which may
 * be NULL, becomes how many that was. */
PINPOOL_API pinpool_status pinpool_pool_discard_stranded_messages(pinpool_pool* pool,
                                                                  size_t* messages);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
