#pragma once

#include "calls.hpp"

namespace pinpool::python {

void bind_waits(nb::module_& module);
void bind_pools(nb::module_& module);
void bind_channels(nb::module_& module);
void bind_descriptors(nb::module_& module);
void bind_cuda(nb::module_& module);
/// Gives every child of fork holds of its own on the blocks that it inherits.
void follow_forks();

}  // namespace pinpool::python
