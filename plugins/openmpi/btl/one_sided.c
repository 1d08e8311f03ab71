#include "one_sided.h"

#include <assert.h>
#include <string.h>

/* One token covers a rank's whole memory, so a handle has nothing to say. */
Handle* register_memory(mca_btl_base_module_t* module, Peer* peer, void* base, size_t size,
                        uint32_t flags) {
  (void)module, (void)peer, (void)base, (void)size;
  /* That is how ob1 asks whether the receiver of a message may `get` it. It would get it whole,
   * even into a buffer that is too short, and fragments are faster. */
  return flags == MCA_BTL_REG_FLAG_REMOTE_READ ? NULL : (Handle*)&host;
}

int deregister_memory(mca_btl_base_module_t* module, Handle* handle) {
  (void)module, (void)handle;
  return OPAL_SUCCESS;
}

static const Peer* target_of(const Peer* peer) { return peer != NULL ? peer : &host.self; }

/* Open MPI cannot recover from a failure of these two. */
static void read_from(const Peer* peer, uint64_t remote, void* into, size_t size) {
  if (pinpool_peers_read(host.imports, &target_of(peer)->card.token, remote, into, size,
                         PINPOOL_COPY_AUTO) != PINPOOL_OK) {
    give_up("read another rank's window");
  }
}

static void write_to(const Peer* peer, uint64_t remote, const void* from, size_t size) {
  if (pinpool_peers_write(host.imports, &target_of(peer)->card.token, remote, from, size,
                          PINPOOL_COPY_AUTO) != PINPOOL_OK) {
    give_up("write to another rank's window");
  }
}

int put(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data) {
  (void)remote_handle, (void)flags, (void)order;
  if (size > 0) write_to(peer, remote, local, size);
  /* MPI_Win_flush has no fence of its own, and a later `get` must not overtake this. */
  atomic_thread_fence(memory_order_seq_cst);
  completion(module, peer, local, local_handle, context, data, OPAL_SUCCESS);
  return OPAL_SUCCESS;
}

int get(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data) {
  (void)remote_handle, (void)flags, (void)order;
  if (size > 0) read_from(peer, remote, local, size);
  completion(module, peer, local, local_handle, context, data, OPAL_SUCCESS);
  return OPAL_SUCCESS;
}

static uint64_t apply(mca_btl_base_atomic_op_t op, uint64_t value, uint64_t operand) {
  switch (op) {
    case MCA_BTL_ATOMIC_ADD:
      return value + operand;
    case MCA_BTL_ATOMIC_AND:
      return value & operand;
    case MCA_BTL_ATOMIC_OR:
      return value | operand;
    case MCA_BTL_ATOMIC_XOR:
      return value ^ operand;
    case MCA_BTL_ATOMIC_LAND:
      return value != 0 && operand != 0;
    case MCA_BTL_ATOMIC_LOR:
      return value != 0 || operand != 0;
    case MCA_BTL_ATOMIC_LXOR:
      return (value != 0) != (operand != 0);
    default:
      return operand;
  }
}

int fetch_and_operate(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                      Handle* local_handle, Handle* remote_handle, mca_btl_base_atomic_op_t op,
                      uint64_t operand, int flags, int order, Completion completion, void* context,
                      void* data) {
  (void)remote_handle, (void)order;
  /* Open MPI asks for these on unsigned numbers too, and does not say so. Once refused, it does
   * them right itself, with `get` and `put`. */
  if (op == MCA_BTL_ATOMIC_MIN || op == MCA_BTL_ATOMIC_MAX) return OPAL_ERR_NOT_SUPPORTED;
  const bool is_narrow = flags & MCA_BTL_ATOMIC_FLAG_32BIT;
  const size_t size = is_narrow ? sizeof(uint32_t) : sizeof(uint64_t);
  static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a narrow word starts a wide one");
  uint64_t old = 0;
  /* The processor's own atomics would not reach memory that cannot be mapped. */
  pthread_mutex_t* lock = &target_of(peer)->mailbox->atomics_lock;
  pthread_mutex_lock(lock);
  read_from(peer, remote, &old, size);
  const uint64_t changed = apply(op, old, is_narrow ? (uint32_t)operand : operand);
  if (changed != old) write_to(peer, remote, &changed, size);
  pthread_mutex_unlock(lock);
  memcpy(local, &old, size);
  completion(module, peer, local, local_handle, context, data, OPAL_SUCCESS);
  return OPAL_SUCCESS;
}

/* For a window that it has allocated, Open MPI 4.1.4 passes an address of the wrong process. Once
 * refused, it swaps under the lock that it takes for all other atomic operations. */
int refuse_to_swap(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                   Handle* local_handle, Handle* remote_handle, uint64_t expected, uint64_t desired,
                   int flags, int order, Completion completion, void* context, void* data) {
  (void)module, (void)peer, (void)local, (void)remote, (void)local_handle, (void)remote_handle;
  (void)expected, (void)desired, (void)flags, (void)order, (void)completion, (void)context;
  (void)data;
  return OPAL_ERR_NOT_SUPPORTED;
}
