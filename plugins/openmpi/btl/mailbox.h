/* What ranks share in the host's pool, apart from rings. Offsets are the pool's, plus 1, so that 0
 * means none. */
#ifndef PINPOOL_BTL_MAILBOX_H
#define PINPOOL_BTL_MAILBOX_H

#include <pthread.h>

#include "rank_set.h"
#include "ring.h"

/* A ring's record has its kind and Open MPI's tag as its label. */
typedef enum {
  record_inline, /* the message itself */
  record_parcel, /* a parcel's offset */
  record_end     /* The writer has left the ring. */
} RecordKind;

static inline uint16_t label_of(RecordKind kind, uint8_t tag) {
  return (uint16_t)(kind << 8 | tag);
}
static inline RecordKind kind_in(uint16_t label) { return (RecordKind)(label >> 8); }
static inline uint8_t tag_in(uint16_t label) { return (uint8_t)label; }

/* The start of a block with one message. Its sender frees it, so the next one gets a warm block. */
typedef struct Parcel {
  uint64_t link; /* an offset: to the older one on a stack, then to the next one to read */
  struct Parcel* next_sent; /* the sender's own */
  uint32_t length;
  uint16_t start; /* of the message, from this header */
  uint8_t tag;
  atomic_bool is_read;
} Parcel;

/* What one rank has for another. Parcels go onto the stack if there is no ring or it is full. A
 * sender returns to the ring only when all those are read, so the ring has the older messages. */
typedef struct {
  _Atomic uint64_t newest_parcel;
  _Atomic uint64_t ring; /* set by the sender, and cleared by the receiver */
} Slot;

/* A long copy between two ranks' memories, in which the mailbox's rank is asked to help. */
typedef struct {
  _Atomic uint32_t unclaimed; /* pieces: the first in the upper half, and the end in the lower */
  _Atomic uint32_t helped;    /* how many the helper has finished */
  atomic_bool is_taken;       /* by an asker, who alone writes what follows */
  bool is_from_helper;
  uint32_t asker;
  uint64_t asker_address;
  uint64_t helper_address;
  uint64_t length;
  uint64_t piece_size;
} SharedCopy;

enum { errand_bytes = 8 << 10 };

/* Short one-sided operations, which the mailbox's rank is asked to do on its own memory. */
typedef struct {
  _Atomic uint32_t state;
  uint32_t length;
  alignas(8) unsigned char bytes[errand_bytes];
} ErrandBoard;

/* A rank's block. Processors fetch lines in pairs. */
typedef struct {
  uint64_t id;
  _Atomic int rings_left; /* that senders may still open to it */
  /* The senders whose slots or dozing rings have news. */
  alignas(2 * line_size) RankSet doorbell;
  /* Of messages that came before their receives, and that vader would have left with the sender. */
  alignas(2 * line_size) _Atomic size_t unexpected_bytes;
  /* Makes each read, change and write of a word of its memory one step. */
  alignas(2 * line_size) pthread_mutex_t atomics_lock;
  alignas(2 * line_size) SharedCopy copy;
  alignas(2 * line_size) ErrandBoard errands;
  alignas(2 * line_size) Slot slots[]; /* by sender */
} Mailbox;

#endif
