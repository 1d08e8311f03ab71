// The private half of the package. python/pinpool has the interface that programs see.

#include "blocks.hpp"
#include "parts.hpp"

NB_MODULE(_native, module) {  // NOLINT: nanobind's macro
  using namespace pinpool::python;
  // Arrays and daemon threads may outlast the interpreter.
  nb::set_leak_warnings(false);
  module.attr("version") = pinpool::version();
  bind_blocks(module);
  bind_waits(module);
  bind_pools(module);
  bind_channels(module);
  bind_descriptors(module);
  bind_cuda(module);
  follow_forks();
}
