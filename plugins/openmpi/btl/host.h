/* The ranks of this job on this host: their common pool, and how they find each other in it. */
#ifndef PINPOOL_BTL_HOST_H
#define PINPOOL_BTL_HOST_H

#include <opal_config.h>

#include <opal/class/opal_list.h>
#include <opal/mca/btl/btl.h>
#include <pinpool/pinpool.h>

#include "../series.h"
#include "mailbox.h"

/* What a rank tells the others of itself. */
typedef struct {
  uint64_t id; /* random, since two jobs can come by the same pool */
  uint64_t mailbox_offset;
  pinpool_token token; /* for its whole address space */
  unsigned rank;       /* its number on this host */
} Card;

/* The way to another rank. */
typedef struct {
  /* Guards all below. It is never held during a callback. */
  opal_mutex_t lock;
  opal_list_t waiting;   /* fragments for which there was no room, in order */
  size_t waiting_pieces; /* how many of those are pieces of long messages */
  opal_list_t gone;      /* fragments whose callback comes in the next poll */
  Parcel* oldest_parcel;
  Parcel* newest_parcel;
  const Parcel* last_stacked; /* NULL once it is read */
  size_t long_bytes;          /* in parcels that no ring could hold */
  unsigned recent_sends;      /* without a ring, in the period below */
  unsigned period;
  uint64_t position_at_review;
  bool has_work;
  bool has_backlog;
  RingWriter writer; /* has a ring only while the rank gets many messages */
} Outbox;

/* The way from another rank. */
typedef struct {
  atomic_bool is_being_read; /* guards all below */
  RingReader reader;
  uint64_t position_at_review;
  uint64_t next_parcel; /* of those taken off the stack */
} Inbox;

/* Another rank. Open MPI fixes the name. */
typedef struct mca_btl_base_endpoint_t { /* NOLINT(readability-identifier-naming) */
  Card card;
  Mailbox* mailbox;
  _Atomic uint64_t
      last_region; /* of its windows, with whether it can be mapped as the lowest bit */
  Inbox inbox;
  Outbox outbox;
} Peer;

typedef struct {
  pinpool_pool* pool;
  unsigned char* base;
  pinpool_peers* imports;
  size_t longest_piece; /* of a message, for which the pool will always find room */
  unsigned ranks;
  Peer self; /* only its card and mailbox are used */
  mca_btl_base_module_error_cb_fn_t on_error;
  _Atomic size_t parcel_bytes; /* to all peers */
  atomic_int peers_with_backlog;
  RankSet busy;   /* with fragments that wait, with parcels or with a backlog */
  RankSet polled; /* that have rung the doorbell, or whose rings are in use */
  RankSet rings_to;
  RankSet rings_from;
  /* By number, NULL until Open MPI adds it. Polls take no lock, so each stays until the end. */
  _Atomic(Peer*) peers[most_ranks];
} Host;

extern Host host;
extern mca_btl_base_module_t btl_module;

/* On failure, tells why and leaves nothing open. */
bool join_host(const char* pool_options);
void leave_host(void);
/* NULL if that rank is not in this pool. */
Peer* meet(struct opal_proc_t* rank);
/* Ends the job, with pinpool's last error as the cause. */
_Noreturn void give_up(const char* work);
_Noreturn void out_of_memory(void);

static inline uint64_t offset_of(const void* block) {
  return (uint64_t)((const unsigned char*)block - host.base) + 1;
}
static inline void* block_at(uint64_t offset) { return host.base + offset - 1; }

/* An address of this process that another rank has named. */
static inline void* own_bytes(uint64_t address) {
  return (void*)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline unsigned next_rank(const RankSet* set, unsigned first) {
  return rank_set_next(set, first, host.ranks);
}

#endif
