/* The calls of Open MPI's BTL interface that work on another rank's memory, and need nothing of
 * that rank. A peer of NULL is this rank. */
#ifndef PINPOOL_BTL_ONE_SIDED_H
#define PINPOOL_BTL_ONE_SIDED_H

#include "host.h"

typedef mca_btl_base_registration_handle_t Handle;
typedef mca_btl_base_rdma_completion_fn_t Completion;

int put(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data);
int get(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
        Handle* local_handle, Handle* remote_handle, size_t size, int flags, int order,
        Completion completion, void* context, void* data);
int fetch_and_operate(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                      Handle* local_handle, Handle* remote_handle, mca_btl_base_atomic_op_t op,
                      uint64_t operand, int flags, int order, Completion completion, void* context,
                      void* data);
int refuse_to_swap(mca_btl_base_module_t* module, Peer* peer, void* local, uint64_t remote,
                   Handle* local_handle, Handle* remote_handle, uint64_t expected, uint64_t desired,
                   int flags, int order, Completion completion, void* context, void* data);

#endif
