#include "one_sided.h"

#include "copy.h"
#include "errands.h"
#include "ob1.h"

static const Peer* target_of(const Peer* peer) { return peer != NULL ? peer : &host.self; }

/* Returns whether the peer's range can be mapped, caching the answer for the last 2 MiB region. A
 * stale answer costs only time, since errands and copies both work on any memory. */
static bool seems_mappable(Peer* peer, uint64_t remote, size_t size) {
  const uint64_t region = remote >> 21 << 1;
  uint64_t known = atomic_load_explicit(&peer->last_region, memory_order_relaxed);
  if ((known & ~UINT64_C(1)) != region) {
    known = region | (way_to(peer, remote, size) == PINPOOL_WAY_POOL);
    atomic_store_explicit(&peer->last_region, known, memory_order_relaxed);
  }
  return known & 1;
}

static inline void move(Peer* peer, Direction direction, uint64_t remote, size_t size,
                        const Callback* callback) {
  if (peer != NULL && size > 0 && size <= longest_errand) {
    const bool is_mappable = seems_mappable(peer, remote, size);
    const bool is_put = direction == to_peer;
    const Errand errand = {{remote, (uint32_t)size, is_put ? errand_put : errand_get, 0},
                           *callback};
    if (size <= (is_mappable ? longest_mapped_errand : longest_gathered)) {
      add_errand(peer, is_mappable, errand, is_put ? callback->local : NULL);
      return;
    }
    if (!is_mappable) {
      run_long_errand(peer, &errand);
      return;
    }
  }
  if (size > 0 && peer == NULL) copy_alone(&host.self, direction, remote, callback->local, size);
  if (size > 0 && peer != NULL) copy_together(peer, direction, remote, callback->local, size);
  fence_for_flush();
  call_back(peer, callback, OPAL_SUCCESS);
}

/* Copies a long message from its sender. If this function refuses, the sender sends fragments,
 * which are faster than the bounce buffer. ob1 itself reports a message that was too long. */
static int fetch_message(const Peer* sender, uint64_t remote, size_t size, void* local,
                         const opal_convertor_t* buffer) {
  if (must_be_packed(buffer) || way_to(sender, remote, size) == PINPOOL_WAY_BOUNCE)
    return OPAL_ERR_NOT_SUPPORTED;
  const size_t fitting = size < buffer->local_size ? size : buffer->local_size;
  if (fitting > 0) copy_together(sender, from_peer, remote, local, fitting);
  return OPAL_SUCCESS;
}

int put(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data) {
  (void)module, (void)local_handle, (void)remote_handle, (void)flags, (void)order;
  move(peer, to_peer, remote, size, &(Callback){completion, local, context, data});
  /* osc/rdma sets this bit for the put of a request. An accumulation holds the window's lock until
   * that put has completed, and this rank may not poll again for long. */
  if ((uintptr_t)context & 1) run_errands();
  return OPAL_SUCCESS;
}

int get(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data) {
  (void)module, (void)local_handle, (void)flags, (void)order;
  const Callback callback = {completion, local, context, data};
  const opal_convertor_t* buffer = receive_buffer_of(data, remote_handle, local, remote);
  if (buffer != NULL) {
    call_back(peer, &callback, fetch_message(peer, remote, size, local, buffer));
  } else {
    move(peer, from_peer, remote, size, &callback);
  }
  return OPAL_SUCCESS;
}

int fetch_and_operate(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                      Handle* local_handle, Handle* remote_handle, mca_btl_base_atomic_op_t op,
                      uint64_t operand, int flags, int order, Completion completion, void* context,
                      void* data) {
  (void)module, (void)local_handle, (void)remote_handle, (void)order;
  /* Open MPI asks for MIN and MAX on unsigned numbers too, without saying so. Once refused, it does
   * them correctly itself, with `get` and `put`. */
  if (op == MCA_BTL_ATOMIC_MIN || op == MCA_BTL_ATOMIC_MAX) return OPAL_ERR_NOT_SUPPORTED;
  const uint32_t size = flags & MCA_BTL_ATOMIC_FLAG_32BIT ? sizeof(uint32_t) : sizeof(uint64_t);
  const Callback callback = {completion, local, context, data};
  if (peer != NULL && !seems_mappable(peer, remote, size)) {
    add_errand(peer, false, (Errand){{remote, size, errand_atomic, (uint16_t)op}, callback},
               &operand);
    run_errands(); /* As in `put`, the caller may hold the window's lock. */
    return OPAL_SUCCESS;
  }
  operate_atomically(target_of(peer), remote, op, &operand, size);
  memcpy(local, &operand, size);
  call_back(peer, &callback, OPAL_SUCCESS);
  return OPAL_SUCCESS;
}

/* Refuses every compare-and-swap, since for a window that it has allocated, Open MPI 4.1.4 passes
 * an address of the wrong process. Once refused, Open MPI swaps under the lock that it takes for
 * all other atomic operations. */
int refuse_to_swap(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                   Handle* local_handle, Handle* remote_handle, uint64_t expected, uint64_t desired,
                   int flags, int order, Completion completion, void* context, void* data) {
  (void)module, (void)peer, (void)local, (void)remote, (void)local_handle, (void)remote_handle;
  (void)expected, (void)desired, (void)flags, (void)order, (void)completion, (void)context;
  (void)data;
  return OPAL_ERR_NOT_SUPPORTED;
}
