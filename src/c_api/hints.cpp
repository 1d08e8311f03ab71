#include "c_api/registration.hpp"
#include "pool/options/options.hpp"

using namespace pinpool;
using namespace pinpool::c_api;

namespace {

int numa_to_c(Numa numa) noexcept {
  if (numa.policy == Numa::Policy::bind) return numa.node;
  return numa.policy == Numa::Policy::any ? PINPOOL_NUMA_ANY : PINPOOL_NUMA_INTERLEAVED;
}

}  // namespace

void* pinpool_mem_alloc(size_t size, size_t alignment, const char* hints) {
  const auto allocate_by = [&](const Hints& parsed) { return allocate(size, parsed, alignment); };
  // Setting up the parser would take longer than the allocation.
  auto block = hints == nullptr || *hints == '\0' ? allocate_by({})
                                                  : with_options<Hints>(hints, allocate_by);
  return status_of(block) == PINPOOL_OK ? block->release() : nullptr;
}

pinpool_status pinpool_mem_free(void* block) { return status_of(deallocate(block)); }

pinpool_status pinpool_mem_look_up(const void* address, pinpool_mem_info* info) {
  PINPOOL_REQUIRE(info);
  return deliver(look_up(address), [&](const BlockInfo& found) {
    *info = {.block = found.bytes.data(),
             .size = found.bytes.size(),
             .offset = static_cast<uint64_t>(found.offset),
             .kind = pool::kind_name(found.kind),
             .page_size = found.page_size,
             .numa = numa_to_c(found.numa),
             .registrars = found.registrars};
  });
}

pinpool_status pinpool_mem_keys(const void* address, const pinpool_registrar* registrar,
                                pinpool_keys* keys) {
  PINPOOL_REQUIRE(registrar);
  PINPOOL_REQUIRE(keys);
  return deliver(look_up(address, registrar->handle),
                 [&](const Piece& piece) { *keys = keys_of(piece); });
}

int pinpool_mem_is_shared(const void* address, size_t length) {
  return is_shared({static_cast<const std::byte*>(address), length}) ? 1 : 0;
}

pinpool_status pinpool_pool_set_serves_hints(pinpool_pool* pool, int serves) {
  PINPOOL_REQUIRE(pool);
  pool->handle.set_serves_hints(serves != 0);
  return PINPOOL_OK;
}

pinpool_status pinpool_pool_find(const void* address, pinpool_pool** pool) {
  PINPOOL_REQUIRE(pool);
  return deliver_handle(Pool::find(address), pool);
}
