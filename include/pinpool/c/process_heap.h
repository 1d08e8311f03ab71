/* Memory that behaves as malloc's does, and that peers map and devices pin as a pool's. Include
 * <pinpool/pinpool.h>. */
#ifndef PINPOOL_C_PROCESS_HEAP_H
#define PINPOOL_C_PROCESS_HEAP_H

/* NOLINTBEGIN(modernize-*,readability-identifier-naming,readability-implicit-*): this is C. */
#include <pinpool/c/base.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Those of a shared pool. max_size is for the whole heap. PINPOOL_BUSY after the first allocation.
 */
PINPOOL_API pinpool_status pinpool_heap_set_options(const char* options);

/* These two give NULL on failure, and the block is then as it was. */
PINPOOL_API void* pinpool_heap_alloc(size_t size, size_t alignment);
PINPOOL_API void* pinpool_heap_realloc(void* block, size_t size);
/* NULL is accepted. PINPOOL_NOT_FOUND if the address is not the heap's. */
PINPOOL_API pinpool_status pinpool_heap_free(void* block);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*,readability-identifier-naming,readability-implicit-*) */
#endif
