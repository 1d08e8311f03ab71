/* The structures that ranks share in the host's pool, apart from rings. Offsets are the pool's plus
 * 1, so that 0 means none. */
#ifndef PINPOOL_BTL_MAILBOX_H
#define PINPOOL_BTL_MAILBOX_H

#include <pthread.h>

#include "rank_set.h"
#include "ring.h"

/* The kind of a ring's record. The record's label combines its kind with Open MPI's tag. */
typedef enum {
  record_inline, /* the message itself */
  record_parcel, /* a parcel's offset */
  record_end     /* the writer has left the ring */
} RecordKind;

static inline uint16_t label_of(RecordKind kind, uint8_t tag) {
  return (uint16_t)(kind << 8 | tag);
}
static inline RecordKind kind_in(uint16_t label) { return (RecordKind)(label >> 8); }
static inline uint8_t tag_in(uint16_t label) { return (uint8_t)label; }

/* The header of a parcel: a block with one message. The sender frees the block, so that its next
 * parcel gets one that is warm in the cache. */
typedef struct Parcel {
  uint64_t link; /* an offset: of the older parcel on a stack, later of the next to read */
  struct Parcel* next_sent; /* the sender's private list of its parcels */
  uint32_t length;
  uint16_t start; /* where the message begins, in bytes from this header */
  uint8_t tag;
  atomic_bool is_read;
} Parcel;

/* One sender's entry in a receiver's mailbox: a ring and a lock-free stack. Parcels go onto the
 * stack if there is no ring or it is full. A sender returns to the ring only when all those are
 * read, so the ring has the older messages. */
typedef struct {
  _Atomic uint64_t newest_parcel;
  _Atomic uint64_t ring; /* set by the sender, and cleared by the receiver */
} Slot;

/* A long copy between two ranks' memories, in which the mailbox's rank is asked to help. */
typedef struct {
  /* a range of pieces: the first in the upper half, the end in the lower */
  _Atomic uint32_t unclaimed;
  _Atomic uint32_t helped; /* how many pieces the helper has finished */
  atomic_bool is_taken;    /* set by the one asker that may write the fields below */
  bool is_from_helper;
  uint32_t asker;
  uint64_t asker_address;
  uint64_t helper_address;
  uint64_t length;
  uint64_t piece_size;
} SharedCopy;

/* Short one-sided operations, which the mailbox's rank is asked to do on its own memory. */
typedef struct {
  _Atomic uint32_t state;
  uint16_t count;
  bool is_in_block;
  union {
    unsigned char bytes[2 * line_size - 8]; /* the errands, if they fit */
    uint64_t block;                         /* else the offset of the origin's block with them */
  };
} ErrandBoard;

/* A rank's shared block. Contended fields are two cache lines apart, since processors fetch lines
 * in pairs. */
typedef struct {
  uint64_t id;
  _Atomic int rings_left; /* how many more rings senders may open to this rank */
  /* The senders whose slots or dozing rings have new messages. */
  alignas(2 * line_size) RankSet doorbell;
  /* The bytes of messages that came before their receives, and that vader would have left with the
   * sender. */
  alignas(2 * line_size) _Atomic size_t unexpected_bytes;
  /* Makes each read-modify-write of a word in this rank's memory atomic. */
  alignas(2 * line_size) pthread_mutex_t atomics_lock;
  alignas(2 * line_size) SharedCopy copy;
  alignas(2 * line_size) ErrandBoard errands;
  alignas(2 * line_size) Slot slots[]; /* indexed by the sender's local rank */
} Mailbox;

#endif
