/* Sets the eager limit: the length up to which a send does not wait for its receive. It is higher
 * than vader's, which saves a round trip. But such a message takes the receiver's memory if it
 * comes early, so the limit falls to vader's while any receiver has a backlog. */
#ifndef PINPOOL_BTL_EAGER_H
#define PINPOOL_BTL_EAGER_H

#include "host.h"

enum { high_eager_limit = 33 << 10 };

/* Waits for ob1 to start its allocator for unexpected messages, and then counts them there. */
void watch_allocator(void);
void stop_watching_allocator(void);
/* A limit that the user has set holds always. The default is low unless the messages are counted.
 */
void choose_eager_limit(void);
/* The eager limit while no receiver has a backlog. */
size_t usual_eager_limit(void);
/* Under the lock of the peer's outbox. */
void note_backlog(Peer* peer);

#endif
