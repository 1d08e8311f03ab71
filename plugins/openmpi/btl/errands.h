/* Errands are short one-sided operations, which are gathered and then done in a batch. On memory
 * that can be mapped, a batch shares one mapping and one fence. On other memory a system call can
 * take longer than a round trip, so the batch is offered to its target. If the target is not in an
 * MPI call, the origin does the errands itself. */
#ifndef PINPOOL_BTL_ERRANDS_H
#define PINPOOL_BTL_ERRANDS_H

#include "atomics.h"

enum { longest_errand = 48 << 10, longest_gathered = 1 << 10, longest_mapped_errand = 256 };

typedef enum { errand_put, errand_get, errand_atomic } ErrandKind;

/* What the target needs to know of an errand. */
typedef struct {
  uint64_t address;
  uint32_t size;
  uint16_t kind;
  uint16_t op;
} Operation;

typedef struct {
  mca_btl_base_rdma_completion_fn_t function;
  void* local;
  void* context;
  void* data;
} Callback;

typedef struct {
  Operation operation;
  Callback callback;
} Errand;

enum { most_errands = 128 };

/* Errands for one target. */
typedef struct {
  Peer* peer;
  const Errand* errands;
  size_t count;
  /* The bytes of each errand in turn: those to put, space for those to get, or an operand that the
   * old value replaces. */
  char* bytes;
  size_t length;
} Batch;

/* Comes between this rank's own copy and its callback. MPI_Win_flush has no fence of its own, and a
 * later get must not overtake a put. */
static inline void fence_for_flush(void) { atomic_thread_fence(memory_order_seq_cst); }

static inline void call_back(Peer* peer, const Callback* callback, int status) {
  callback->function(&btl_module, peer, callback->local, NULL, callback->context, callback->data,
                     status);
}

/* Queues an errand of at most longest_gathered bytes, which completes in the next run_errands at
 * the latest. `bytes` is NULL for a get. They are copied at once: programs that reuse a put's
 * buffer before the flush work over vader. */
void add_errand(Peer* peer, bool is_mappable, Errand errand, const void* bytes);
/* Completes a longer put or get on memory that cannot be mapped. */
void run_long_errand(Peer* peer, const Errand* errand);
/* Completes the errands that this rank has queued, and returns their number. */
int run_errands(void);

#endif
