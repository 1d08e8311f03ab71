/* Short one-sided operations on memory that cannot be mapped. A system call for each takes longer
 * than a round trip, so they are gathered, and offered to their target. If that is not in MPI, the
 * origin does them itself. */
#ifndef PINPOOL_BTL_ERRANDS_H
#define PINPOOL_BTL_ERRANDS_H

#include "atomics.h"

enum { longest_errand = 1 << 10 };

typedef enum { errand_put, errand_get, errand_atomic } ErrandKind;

/* On the board, its bytes follow: those to put, room for those to get, or an operand that the old
 * value replaces. */
typedef struct {
  uint64_t address;
  uint32_t size;
  uint16_t kind;
  uint16_t op;
} Errand;

typedef struct {
  mca_btl_base_rdma_completion_fn_t function;
  void* local;
  void* context;
  void* data;
} Callback;

static inline void call_back(Peer* peer, const Callback* callback, int status) {
  callback->function(&btl_module, peer, callback->local, NULL, callback->context, callback->data,
                     status);
}

/* `bytes` is NULL for a get. It ends in the next run_errands at the latest. */
void add_errand(Peer* peer, Errand errand, const void* bytes, const Callback* callback);
/* Ends this rank's own. Returns how many they were. */
int run_errands(void);
/* Does those that another rank offers. Returns 1 if there were any. */
int serve_errands(void);

#endif
