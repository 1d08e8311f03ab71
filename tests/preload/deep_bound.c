/* A plug-in for RTLD_DEEPBIND, which then calls libc's own functions. */
#include <malloc.h>
#include <stdlib.h>

/* NOLINTBEGIN(misc-use-internal-linkage) */
void* resize_block(void* block, size_t size) { return realloc(block, size); }
size_t size_of_block(void* block) { return malloc_usable_size(block); }
void free_block(void* block) { free(block); }
/* NOLINTEND(misc-use-internal-linkage) */
