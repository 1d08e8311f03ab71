/* The ranks of this job on this host: their common pool, and how they find each other in it. */
#ifndef PINPOOL_BTL_HOST_H
#define PINPOOL_BTL_HOST_H

#include <opal_config.h>

#include <opal/class/opal_list.h>
#include <opal/mca/btl/btl.h>
#include <pinpool/pinpool.h>

#include "../series.h"
#include "mailbox.h"
#include "trial.h"

/* What a rank publishes about itself in Open MPI's modex. */
typedef struct {
  uint64_t id; /* the mailbox's id; random, since two jobs can end up in the same pool */
  uint64_t mailbox_offset;
  pinpool_token token; /* grants the rank's whole address space */
  unsigned rank;       /* the rank's local number on this host */
} Card;

/* The state of this rank's sends to one peer. */
typedef struct {
  /* Guards all the fields below. It is never held during a callback. */
  opal_mutex_t lock;
  opal_list_t waiting;   /* fragments for which there was no space, in order */
  size_t waiting_pieces; /* how many waiting fragments are pieces of long messages */
  opal_list_t gone;      /* sent fragments whose callback comes in the next poll */
  Parcel* oldest_parcel;
  Parcel* newest_parcel;
  const Parcel* last_stacked; /* the last parcel pushed on the stack; NULL once it is read */
  size_t long_bytes;          /* bytes in unread parcels that are too long for a ring */
  unsigned recent_sends;      /* sends without a ring during `period` */
  unsigned period;
  uint64_t position_at_review;
  bool has_work;
  bool has_backlog;
  RingWriter writer; /* has a ring only while the peer gets many messages */
} Outbox;

/* The state of this rank's receives from one peer. */
typedef struct {
  atomic_bool is_being_read; /* a try-lock that guards all the fields below */
  RingReader reader;
  uint64_t position_at_review;
  uint64_t next_parcel; /* the next to deliver of the parcels taken off the stack */
} Inbox;

enum { errand_size_classes = 6 };

/* Another rank on this host. Open MPI dictates the struct's tag. */
typedef struct mca_btl_base_endpoint_t { /* NOLINT(readability-identifier-naming) */
  Card card;
  Mailbox* mailbox;
  /* The last region of its windows that was used; the lowest bit says whether it can be mapped. */
  _Atomic uint64_t last_region;
  Trial errand_trials[2][errand_size_classes]; /* for gets and for puts; see errands.c */
  Inbox inbox;
  Outbox outbox;
} Peer;

typedef struct {
  pinpool_pool* pool;
  unsigned char* base;
  pinpool_peers* imports;
  size_t longest_piece; /* the longest piece of a message for which the pool always has space */
  unsigned ranks;
  Peer self; /* only its card and mailbox are used */
  mca_btl_base_module_error_cb_fn_t on_error;
  _Atomic size_t parcel_bytes; /* bytes in this rank's unread parcels to all peers */
  atomic_int peers_with_backlog;
  RankSet busy;   /* peers with waiting fragments, unread parcels or a backlog */
  RankSet polled; /* peers that have rung the doorbell, or whose rings are in use */
  RankSet rings_to;
  RankSet rings_from;
  /* The peers by local rank, each NULL until Open MPI adds it. Polls take no lock, so a peer stays
   * until finalization. */
  _Atomic(Peer*) peers[most_ranks];
} Host;

extern Host host;
extern mca_btl_base_module_t btl_module;

/* Joins the host's pool and publishes this rank's card. After a failure nothing is left open. */
bool join_host(const char* pool_options);
void leave_host(void);
/* Returns the peer for a rank, making it if needed, or NULL if that rank is not in this pool. */
Peer* meet(struct opal_proc_t* rank);
/* Ends the job, with pinpool's last error as the cause. */
_Noreturn void give_up(const char* work);
_Noreturn void out_of_memory(void);

static inline uint64_t offset_of(const void* block) {
  return (uint64_t)((const unsigned char*)block - host.base) + 1;
}
static inline void* block_at(uint64_t offset) { return host.base + offset - 1; }

/* Converts an address of this process, which another rank has named, to a pointer. */
static inline void* own_bytes(uint64_t address) {
  return (void*)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

static inline unsigned next_rank(const RankSet* set, unsigned first) {
  return rank_set_next(set, first, host.ranks);
}

#endif
