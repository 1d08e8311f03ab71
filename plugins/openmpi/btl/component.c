/* Open MPI's BTL component "pinpool": carries messages and one-sided operations within a host. */

#include "copy.h"
#include "eager.h"
#include "errand_board.h"
#include "errands.h"
#include "host.h"
#include "one_sided.h"
#include "outbox.h"
#include "receive.h"
#include "send.h"
#include "waiting.h"

#include <opal/mca/btl/base/base.h>
#include <opal/util/proc.h>
#include <sched.h>

static char* pool_options = "";

static int add_ranks(mca_btl_base_module_t* module, size_t count, opal_proc_t** ranks, Peer** peers,
                     opal_bitmap_t* reachable) {
  (void)module;
  for (size_t index = 0; index < count; ++index) {
    peers[index] = meet(ranks[index]);
    if (peers[index] != NULL && reachable != NULL) opal_bitmap_set_bit(reachable, (int)index);
  }
  return OPAL_SUCCESS;
}

/* Does nothing: polls walk the peers without a lock, so every peer stays until finalization. */
static int remove_ranks(mca_btl_base_module_t* module, size_t count, opal_proc_t** ranks,
                        Peer** peers) {
  (void)module, (void)count, (void)ranks, (void)peers;
  return OPAL_SUCCESS;
}

static int set_error_handler(mca_btl_base_module_t* module,
                             mca_btl_base_module_error_cb_fn_t handler) {
  (void)module;
  host.on_error = handler;
  return OPAL_SUCCESS;
}

static int finalize(mca_btl_base_module_t* module) {
  (void)module;
  if (host.pool == NULL) return OPAL_SUCCESS;
  leave_host();
  close_fragments();
  return OPAL_SUCCESS;
}

static mca_btl_base_module_t** initialize(int* count, bool progress_threads, bool mpi_threads) {
  (void)progress_threads, (void)mpi_threads;
  *count = 0;
  if (opal_process_info.num_local_peers == 0 || !join_host(pool_options)) return NULL;
  mca_btl_base_module_t** modules = (mca_btl_base_module_t**)malloc(sizeof *modules);
  if (modules == NULL || !open_fragments()) out_of_memory();
  choose_eager_limit();
  /* Never split a `get`: a part of a message would not show where its buffer ends. */
  btl_module.btl_get_limit = SIZE_MAX;
  modules[(*count)++] = &btl_module;
  return modules;
}

static void review_if_due(void) {
  enum { period_ns = 50 * 1000 * 1000 };
  static _Atomic int64_t due;
  const int64_t now = now_ns();
  int64_t seen = due;
  if (now < seen || !atomic_compare_exchange_strong(&due, &seen, now + period_ns)) return;
  review_outboxes();
  review_inboxes();
}

/* Polls all queues once, and yields the CPU after many idle polls. Open MPI itself yields only if
 * it knows of more ranks than cores, which a CPU mask can hide from it. */
static int progress(void) {
  enum { polls_per_yield = 1024, polls_per_review = 256 };
  /* Threads may lose each other's increments of these counters, which does no harm. */
  static _Atomic unsigned idle_polls;
  static _Atomic unsigned all_polls;
  if (OPAL_UNLIKELY(host.pool == NULL)) return 0;
  int events = run_errands();
  events += serve_errands();
  events += advance_sends();
  events += receive_messages();
  events += help_to_copy();
  const unsigned all = atomic_load_explicit(&all_polls, memory_order_relaxed) + 1;
  atomic_store_explicit(&all_polls, all, memory_order_relaxed);
  if (all % polls_per_review == 0) review_if_due();
  const unsigned idle =
      events > 0 ? 0 : atomic_load_explicit(&idle_polls, memory_order_relaxed) + 1;
  atomic_store_explicit(&idle_polls, idle, memory_order_relaxed);
  if (idle % polls_per_yield == polls_per_yield - 1) sched_yield();
  return events;
}

static int open_component(void) {
  watch_allocator();
  return OPAL_SUCCESS;
}

static int close_component(void) {
  stop_watching_allocator();
  return OPAL_SUCCESS;
}

static int register_parameters(void) {
  mca_base_component_t* self = &btl_module.btl_component->btl_version;
  (void)mca_base_component_var_register(self, "options",
                                        "Options of the host's pool, as in huge_pages=preferred",
                                        MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3,
                                        MCA_BASE_VAR_SCOPE_LOCAL, (void*)&pool_options);
  return mca_btl_base_param_register(self, &btl_module);
}

/* NOLINTNEXTLINE(misc-use-internal-linkage): Open MPI finds it by this name. */
OPAL_DECLSPEC mca_btl_base_component_t mca_btl_pinpool_component = {
    .btl_version = {MCA_BTL_DEFAULT_VERSION("pinpool"), .mca_open_component = open_component,
                    .mca_close_component = close_component,
                    .mca_register_component_params = register_parameters},
    .btl_init = initialize,
    .btl_progress = progress};

mca_btl_base_module_t btl_module = {
    .btl_component = &mca_btl_pinpool_component,
    /* These three rank the transport ahead of vader: by exclusivity for messages, and by bandwidth
     * for windows. */
    .btl_exclusivity = MCA_BTL_EXCLUSIVITY_HIGH + 1,
    .btl_latency = 1,
    .btl_bandwidth = 100000,
    .btl_flags = MCA_BTL_FLAGS_SEND | MCA_BTL_FLAGS_SEND_INPLACE | MCA_BTL_FLAGS_RDMA |
                 MCA_BTL_FLAGS_ATOMIC_FOPS,
    /* Without GLOB, Open MPI would want a transport from each rank to itself. */
    .btl_atomic_flags = MCA_BTL_ATOMIC_SUPPORTS_ADD | MCA_BTL_ATOMIC_SUPPORTS_AND |
                        MCA_BTL_ATOMIC_SUPPORTS_OR | MCA_BTL_ATOMIC_SUPPORTS_XOR |
                        MCA_BTL_ATOMIC_SUPPORTS_LAND | MCA_BTL_ATOMIC_SUPPORTS_LOR |
                        MCA_BTL_ATOMIC_SUPPORTS_LXOR | MCA_BTL_ATOMIC_SUPPORTS_SWAP |
                        MCA_BTL_ATOMIC_SUPPORTS_32BIT | MCA_BTL_ATOMIC_SUPPORTS_GLOB,
    .btl_eager_limit = high_eager_limit,
    .btl_rndv_eager_limit = 32 << 10,
    .btl_max_send_size = 256 << 10,
    /* A message goes by one `get`, or else in fragments. */
    .btl_min_rdma_pipeline_size = SIZE_MAX,
    .btl_add_procs = add_ranks,
    .btl_del_procs = remove_ranks,
    .btl_register_error = set_error_handler,
    .btl_finalize = finalize,
    .btl_dump = mca_btl_base_dump,
    .btl_alloc = allocate_fragment,
    .btl_free = free_fragment,
    .btl_prepare_src = prepare_fragment,
    .btl_send = send_fragment,
    .btl_sendi = send_at_once,
    .btl_put = put,
    .btl_get = get,
    .btl_atomic_fop = fetch_and_operate,
    .btl_atomic_cswap = refuse_to_swap};
