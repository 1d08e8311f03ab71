/* Events around a dump of the process. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_CHECKPOINT_H
#define PINPOOL_C_CHECKPOINT_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/registration.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /* Gives up every pin and import, and the monitor. Until one of the next two, calls that would
   * need those give PINPOOL_BUSY; pools and channels go on working. */
  PINPOOL_EVENT_CHECKPOINT = 0,
  /* The same process goes on. Pinned pools and persistent entries come back. */
  PINPOOL_EVENT_CONTINUE = 1,
  /* The same, in a process that has been restored from a dump. */
  PINPOOL_EVENT_RESTART = 2,
  /* As a checkpoint, for good. */
  PINPOOL_EVENT_TERMINATE = 3
};

/* The caches and attachments of one registrar use another from now on, which has the same
 * max_piece, overlap and threads, or allows more. */
typedef struct pinpool_replacement {
  const pinpool_registrar* before;
  const pinpool_registrar* after;
} pinpool_replacement;

/* Since the process last ran normally. */
typedef struct pinpool_checkpoint_report {
  int keys_changed;  /* 1: ask for keys again, and tell the peers that have them */
  uint64_t unpinned; /* pieces */
  uint64_t unmapped; /* imports */
  uint64_t repinned; /* pieces */
  uint64_t lost;     /* persistent entries whose memory went away meanwhile */
} pinpool_checkpoint_report;

/* With PINPOOL_BUSY, the message names what is still held, and nothing has changed. After any other
 * failure, give the event again, or PINPOOL_EVENT_CONTINUE. Option: timeout (how long to wait for
 * other threads' calls and for peers). Replacements are for continue and restart. report may be
 * NULL. Events come one at a time; callbacks and notices that run in one must not give another, or
 * close a pool, cache or attachment. */
PINPOOL_API pinpool_status pinpool_checkpoint_event(int event, const char* options,
                                                    const pinpool_replacement* replacements,
                                                    size_t count,
                                                    pinpool_checkpoint_report* report);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
