/* Reads Open MPI's parameters. */
#ifndef PINPOOL_BTL_PARAMETERS_H
#define PINPOOL_BTL_PARAMETERS_H

#include <opal_config.h>

#include <opal/constants.h>
#include <opal/mca/base/mca_base_var.h>

typedef struct {
  const void* value; /* NULL if there is no such parameter */
  bool is_default;
} Parameter;

static inline Parameter find_parameter(const char* name) {
  int index = 0;
  const void* value = NULL;
  mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
  if (mca_base_var_find_by_name(name, &index) == OPAL_SUCCESS)
    (void)mca_base_var_get_value(index, (const void*)&value, &source, NULL);
  return (Parameter){value, source == MCA_BASE_VAR_SOURCE_DEFAULT};
}

#endif
