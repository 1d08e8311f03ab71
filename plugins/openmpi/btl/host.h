/* The ranks of this job on this host: their common pool, and how they find each other in it. */
#ifndef PINPOOL_BTL_HOST_H
#define PINPOOL_BTL_HOST_H

#include <opal_config.h>

#include <opal/class/opal_list.h>
#include <opal/mca/btl/btl.h>
#include <pinpool/pinpool.h>
#include <pthread.h>

#include "ring.h"

/* A rank's block in the pool. */
typedef struct {
  uint64_t id;
  /* Counts the rings that have been sent to its channel, which is too slow to poll. */
  _Atomic uint64_t rings_sent;
  /* Makes each read, change and write of a word of its memory one step. */
  alignas(2 * line_size) pthread_mutex_t atomics_lock;
} Mailbox;

/* What a rank tells the others of itself. */
typedef struct {
  uint64_t id; /* random, since two jobs can come by the same pool */
  uint64_t mailbox_offset;
  pinpool_token token; /* for its whole address space */
} Card;

/* A block with a message, which its sender frees once the ring is read up to `end_position`. */
typedef struct {
  unsigned char* block;
  size_t length;
  uint64_t end_position;
} Parcel;

enum { most_parcels = 32 };

/* Another rank, as a destination. Open MPI fixes the name. */
typedef struct mca_btl_base_endpoint_t { /* NOLINT(readability-identifier-naming) */
  Card card;
  Mailbox* mailbox;
  /* Guards all below. It is never held during a callback. */
  opal_mutex_t lock;
  RingWriter writer; /* without a ring until the first message */
  uint64_t parcels_sent;
  uint64_t parcels_freed;
  size_t parcel_bytes;
  opal_list_t waiting;          /* fragments for which there was no room, in order */
  opal_list_t lent;             /* fragments that it reads in place, in order */
  Parcel parcels[most_parcels]; /* by their numbers, around */
  /* Whether there is any of these three. Read without the lock, as a hint. */
  atomic_bool has_work;
  struct mca_btl_base_endpoint_t* next; /* never changes */
} Peer;

/* Another rank, as a source. */
typedef struct Inbox {
  atomic_bool is_being_read; /* guards the reader */
  RingReader reader;
  pinpool_token token;
  struct Inbox* next; /* never changes */
} Inbox;

typedef struct {
  pinpool_pool* pool;
  unsigned char* base;
  pinpool_peers* imports;
  pinpool_receiver* ring_channel;
  _Atomic uint64_t rings_received;
  Peer self; /* only its card and mailbox are used */
  /* These lists only grow, at their heads. */
  _Atomic(Peer*) peers;
  _Atomic(Inbox*) inboxes;
  mca_btl_base_module_error_cb_fn_t on_error;
} Host;

extern Host host;
extern mca_btl_base_module_t btl_module;

/* On failure, tells why and leaves nothing open. */
bool join_host(const char* pool_options);
void leave_host(void);
/* NULL if that rank is not in this pool. */
Peer* meet(struct opal_proc_t* rank);
/* Gives the peer's writer a ring. */
void open_ring(Peer* peer);
/* Makes inboxes of the rings that have come. */
void accept_rings(void);
/* Ends the job, with pinpool's last error as the cause. */
_Noreturn void give_up(const char* work);
_Noreturn void out_of_memory(void);

#endif
