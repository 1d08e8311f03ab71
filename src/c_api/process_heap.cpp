#include "c_api/common.hpp"

using namespace pinpool;
using namespace pinpool::c_api;

pinpool_status pinpool_heap_set_options(const char* options) {
  return status_of(with_options<PoolOptions>(options, process_heap::set_options));
}

void* pinpool_heap_alloc(size_t size, size_t alignment) {
  return block_or_null(process_heap::allocate(size, alignment));
}

void* pinpool_heap_realloc(void* block, size_t size) {
  return block_or_null(process_heap::reallocate(block, size));
}

pinpool_status pinpool_heap_free(void* block) { return status_of(process_heap::free(block)); }
