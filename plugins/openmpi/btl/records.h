/* What ranks write into their rings. A record's label is its kind and Open MPI's tag. */
#ifndef PINPOOL_BTL_RECORDS_H
#define PINPOOL_BTL_RECORDS_H

#include <stdint.h>

typedef enum {
  record_inline,   /* the message itself */
  record_parcel,   /* a Span of the host's pool, with the message */
  record_reference /* a Span of the sender's own addresses, after which comes the header */
} RecordKind;

typedef struct {
  uint64_t start;
  uint64_t length;
} Span;

/* A copied payload starts this far into its block, plus its source's offset within a line. Copies
 * are fastest between like offsets, and on some processors several times slower between addresses
 * that are a few bytes apart within their pages, as those of malloc and of a block would be. */
enum { payload_lead = 128 };

static inline uint16_t label_of(RecordKind kind, uint8_t tag) {
  return (uint16_t)(kind << 8 | tag);
}
static inline RecordKind kind_in(uint16_t label) { return (RecordKind)(label >> 8); }
static inline uint8_t tag_in(uint16_t label) { return (uint8_t)label; }

#endif
