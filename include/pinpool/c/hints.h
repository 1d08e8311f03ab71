/* Memory from whichever open pool suits. Include <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_HINTS_H
#define PINPOOL_C_HINTS_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/registration.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A block that every registrar on its pool has pinned, or NULL. The hints are options: pool, kind,
 * shareable, page_size, numa and fallback. */
PINPOOL_API void* pinpool_mem_alloc(size_t size, size_t alignment, const char* hints);
/* As pinpool_free, for a block of any open pool. PINPOOL_NOT_FOUND if the address is in none. */
PINPOOL_API pinpool_status pinpool_mem_free(void* block);

enum { PINPOOL_NUMA_ANY = -1, PINPOOL_NUMA_INTERLEAVED = -2 };

typedef struct pinpool_mem_info {
  void* block;
  size_t size;      /* all its room */
  uint64_t offset;  /* of its first byte */
  const char* kind; /* as for pinpool_pool_create; the text lasts for ever */
  size_t page_size;
  int numa;          /* its pool's node, or one of the above */
  size_t registrars; /* how many are attached to its pool */
} pinpool_mem_info;

/* The block that has this byte, in any open pool; PINPOOL_NOT_FOUND if there is none. */
PINPOOL_API pinpool_status pinpool_mem_look_up(const void* address, pinpool_mem_info* info);
/* As pinpool_attachment_keys, for that registrar's attachment to the pool that has this byte. */
PINPOOL_API pinpool_status pinpool_mem_keys(const void* address, const pinpool_registrar* registrar,
                                            pinpool_keys* keys);
/* 1 if all these bytes lie within the max_size of one open shared pool, so that peers can map them.
 * A 0 costs no more than a 1. */
PINPOOL_API int pinpool_mem_is_shared(const void* address, size_t length);

/* Whether pinpool_mem_alloc may choose this pool when its hints do not name it. At first it may.
 * This holds for this process alone. */
PINPOOL_API pinpool_status pinpool_pool_set_serves_hints(pinpool_pool* pool, int serves);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
