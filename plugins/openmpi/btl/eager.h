/* Sets the eager limit: the length up to which a send does not wait for its receive. It is higher
 * than vader's, which saves a round trip. But such a message takes the receiver's memory if it
 * comes early, so the limit falls to vader's while any receiver has a backlog. */
#ifndef PINPOOL_BTL_EAGER_H
#define PINPOOL_BTL_EAGER_H

#include "host.h"

enum { high_eager_limit = 33 << 10 };

/* A limit that the user has set holds always. Otherwise it is low until ob1 starts its allocator
 * for unexpected messages, which is then counted. */
void choose_eager_limit(void);
void stop_watching_allocator(void);
/* The highest that it gets. */
size_t usual_eager_limit(void);
/* Under the lock of the peer's outbox. */
void note_backlog(Peer* peer);

#endif
