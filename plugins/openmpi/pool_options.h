/* The options with which both components create their pools. */
#ifndef PINPOOL_OPENMPI_POOL_OPTIONS_H
#define PINPOOL_OPENMPI_POOL_OPTIONS_H

#include <stddef.h>
#include <unistd.h>

/* A format for host_memory() and the user's options. Of two equal keys, the last wins. */
#define GROWING_POOL_OPTIONS "size=2MiB,max_size=%ld,%s"

static inline long host_memory(void) { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE); }

/* Open MPI turns an empty parameter into NULL. */
static inline const char* text_or_empty(const char* text) { return text != NULL ? text : ""; }

#endif
