/* The options with which both components create their pools. */
#ifndef PINPOOL_OPENMPI_POOL_OPTIONS_H
#define PINPOOL_OPENMPI_POOL_OPTIONS_H

#include <stddef.h>
#include <sys/resource.h>
#include <unistd.h>

/* A format for largest_pool() and the user's options. Of two equal keys, the last wins. */
#define GROWING_POOL_OPTIONS "size=2MiB,max_size=%ld,%s"

/* The host's memory, unless a batch system limits the rank's addresses. A pool reserves 1.6 times
 * its max_size, so the two pools then leave the program four fifths. */
static inline long largest_pool(void) {
  enum { share_of_limit = 16 };
  const long memory = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
  (void)getrlimit(RLIMIT_AS, &limit);
  const rlim_t share = limit.rlim_cur / share_of_limit;
  return share < (rlim_t)memory ? (long)share : memory;
}

/* Open MPI turns an empty parameter into NULL. */
static inline const char* text_or_empty(const char* text) { return text != NULL ? text : ""; }

#endif
