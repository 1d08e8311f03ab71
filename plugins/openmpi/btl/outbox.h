/* Puts messages where another rank finds them. Each function needs the lock of that rank's outbox.
 */
#ifndef PINPOOL_BTL_OUTBOX_H
#define PINPOOL_BTL_OUTBOX_H

#include "host.h"

/* Its header and its payload need not be adjacent. */
typedef struct {
  mca_btl_base_tag_t tag;
  const void* header;
  size_t header_size;
  const void* payload;
  size_t payload_size;
} Message;

/* Where the next message can go: into the ring, or else into a parcel. */
typedef struct {
  unsigned char* in_ring;
  Parcel* parcel;
} Room;

/* False if the rank has too much to read already, or the pool is full. Otherwise `post` must
 * follow. */
bool find_room(Peer* peer, const Message* message, Room* room);
void post(Peer* peer, const Message* message, Room room);

/* For a message that the caller writes in place, from parcel_bytes on. NULL if the pool is full.
 * This one needs no lock. */
Parcel* allocate_parcel(size_t length);
static inline unsigned char* parcel_bytes(Parcel* parcel) {
  return (unsigned char*)parcel + parcel->start;
}
/* On success, the parcel is no longer the caller's. */
bool post_parcel(Peer* peer, Parcel* parcel, mca_btl_base_tag_t tag, size_t length);

void free_read_parcels(Peer* peer);
/* Whether this rank's parcels to all others take half of what they may. Needs no lock. */
bool has_many_parcels(void);

/* Ends a period, and leaves the rings that have carried nothing in it. Takes the locks itself. */
void review_outboxes(void);

#endif
