/* Copies between this rank's memory and another's. Each has ended when it returns, and needs
 * nothing of that rank. If it is in MPI, it does a share of a long one. A failure ends the job,
 * since Open MPI cannot recover from it. */
#ifndef PINPOOL_BTL_COPY_H
#define PINPOOL_BTL_COPY_H

#include "host.h"

typedef enum { from_peer, to_peer } Direction;

/* A PINPOOL_WAY_ value. */
int way_to(const Peer* peer, uint64_t remote, size_t length);
void copy_alone(const Peer* peer, Direction direction, uint64_t remote, void* local, size_t length);
void copy_together(const Peer* peer, Direction direction, uint64_t remote, void* local,
                   size_t length);

/* Does a share of another rank's copy, if one has asked. Returns how many pieces that were. */
int help_to_copy(void);

#endif
