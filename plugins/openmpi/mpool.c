/* Open MPI's mpool component "pinpool": serves MPI_Alloc_mem from a shared pool of the rank's. */

#include <opal_config.h>

#include <inttypes.h>
#include <opal/mca/mpool/mpool.h>
#include <opal/util/output.h>
#include <pinpool/pinpool.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>

#include "pool_options.h"
#include "series.h"

enum { usual_alignment = 16, priority_when_named = 100 };

/* Just above that of malloc. */
static int priority = 51;
static char* given_options = "";

/* Never closed, since programs use their memory after MPI_Finalize. */
static pinpool_pool* pool;
static pthread_once_t pool_creation = PTHREAD_ONCE_INIT;

/* Open MPI itself turns to malloc without a word. */
static void tell_of_fallback(const char* cause) {
  static atomic_flag has_told = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&has_told)) return;
  opal_output(0, "pinpool: MPI_Alloc_mem falls back to malloc: %s", cause);
}

static void create_pool(void) {
  /* Without a name of its own it would take that in PINPOOL_NAME, which is the program's. The
   * number tells ranks apart that have one process id, each in its namespace. */
  uint32_t number = 0;
  (void)getentropy(&number, sizeof number);
  char* options = NULL;
  if (asprintf(&options, "name=mpi-alloc-mem-%d-%08" PRIx32 "," GROWING_POOL_OPTIONS, getpid(),
               number, largest_pool(), text_or_empty(given_options)) < 0) {
    tell_of_fallback("there is no memory for the pool's options");
    return;
  }
  if (pinpool_pool_create("shared", options, &pool) == PINPOOL_OK) {
    pinpool_pool_set_serves_hints(pool, 0);
  } else {
    tell_of_fallback(pinpool_last_error());
  }
  free(options);
}

static void* checked(void* block) {
  if (block == NULL) tell_of_fallback(pinpool_last_error());
  return block;
}

static void* allocate(mca_mpool_base_module_t* module, size_t size, size_t alignment,
                      uint32_t flags) {
  (void)module;
  (void)flags;
  pthread_once(&pool_creation, create_pool);
  if (pool == NULL) return NULL;
  return checked(pinpool_alloc(pool, size, alignment > usual_alignment ? alignment : 0));
}

static void* reallocate(mca_mpool_base_module_t* module, void* block, size_t size) {
  return block == NULL ? allocate(module, size, 0, 0) : pinpool_realloc(pool, block, size);
}

static void release(mca_mpool_base_module_t* module, void* block) {
  (void)module;
  if (block != NULL && pinpool_free(pool, block) != PINPOOL_OK) {
    opal_output(0, "pinpool: %s", pinpool_last_error());
  }
}

/* NOLINTNEXTLINE(misc-use-internal-linkage): Open MPI finds it by this name. */
OPAL_DECLSPEC extern mca_mpool_base_component_t mca_mpool_pinpool_component;

static mca_mpool_base_module_t only_module = {.mpool_component = &mca_mpool_pinpool_component,
                                              .mpool_alloc = allocate,
                                              .mpool_realloc = reallocate,
                                              .mpool_free = release,
                                              .flags = MCA_MPOOL_FLAGS_MPI_ALLOC_MEM};

/* Other hints ask for a kind of memory that another component has. */
static int query(const char* hints, int* offered_priority, mca_mpool_base_module_t** module) {
  const bool is_named = hints != NULL && strcmp(hints, "mpool=pinpool") == 0;
  if (hints != NULL && !is_named) return OPAL_ERR_NOT_AVAILABLE;
  *offered_priority = is_named ? priority_when_named : priority;
  *module = &only_module;
  return OPAL_SUCCESS;
}

static int register_parameters(void) {
  const mca_base_component_t* self = &mca_mpool_pinpool_component.mpool_version;
  (void)mca_base_component_var_register(
      self, "priority", "Above 50, it serves each MPI_Alloc_mem that has no hints",
      MCA_BASE_VAR_TYPE_INT, NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_LOCAL, &priority);
  (void)mca_base_component_var_register(
      self, "options", "Options of each rank's pool, as in max_size=4GiB,huge_pages=preferred",
      MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0, OPAL_INFO_LVL_3, MCA_BASE_VAR_SCOPE_LOCAL,
      (void*)&given_options);
  return OPAL_SUCCESS;
}

mca_mpool_base_component_t mca_mpool_pinpool_component = {
    .mpool_version = {MPOOL_INTERFACE_VERSION, .mca_component_name = "pinpool",
                      MCA_BASE_MAKE_VERSION(component, OPAL_MAJOR_VERSION, OPAL_MINOR_VERSION,
                                            OPAL_RELEASE_VERSION),
                      .mca_register_component_params = register_parameters},
    .mpool_query = query};
