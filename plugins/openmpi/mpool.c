/* Open MPI's mpool component "pinpool": serves MPI_Alloc_mem from the process heap. */

#include <opal_config.h>

#include <opal/mca/mpool/mpool.h>
#include <opal/util/output.h>
#include <pinpool/pinpool.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "series.h"

enum { usual_alignment = 16, priority_when_named = 100 };

/* Just above that of malloc. */
static int priority = 51;
static char* given_options = "";

static pthread_once_t setting_options = PTHREAD_ONCE_INIT;
static bool are_options_refused;

/* Open MPI itself turns to malloc without a word. */
static void tell_of_fallback(const char* cause) {
  static atomic_flag has_told = ATOMIC_FLAG_INIT;
  if (atomic_flag_test_and_set(&has_told)) return;
  opal_output(0, "pinpool: MPI_Alloc_mem falls back to malloc: %s", cause);
}

/* Without any, those that the program has set stay. */
static void set_options(void) {
  if (given_options == NULL || *given_options == '\0') return;
  are_options_refused = pinpool_heap_set_options(given_options) != PINPOOL_OK;
  if (are_options_refused) tell_of_fallback(pinpool_last_error());
}

static void* checked(void* block) {
  if (block == NULL) tell_of_fallback(pinpool_last_error());
  return block;
}

static void* allocate(mca_mpool_base_module_t* module, size_t size, size_t alignment,
                      uint32_t flags) {
  (void)module;
  (void)flags;
  pthread_once(&setting_options, set_options);
  if (are_options_refused) return NULL;
  return checked(pinpool_heap_alloc(size, alignment > usual_alignment ? alignment : 0));
}

static void* reallocate(mca_mpool_base_module_t* module, void* block, size_t size) {
  return block == NULL ? allocate(module, size, 0, 0) : pinpool_heap_realloc(block, size);
}

static void release(mca_mpool_base_module_t* module, void* block) {
  (void)module;
  if (pinpool_heap_free(block) != PINPOOL_OK) {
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
      self, "options", "Options of each rank's heap, as in max_size=4GiB,huge_pages=preferred",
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
