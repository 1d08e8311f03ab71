#pragma once

#include <cstddef>

namespace bench {

/// time_handovers for Open MPI's shared-memory transport, at its best setting for the size, which
/// is one of handover_sizes. The first call tries all settings, and prints the best.
double open_mpi_handovers(std::size_t size);

}  // namespace bench
