#pragma once

#include <cstddef>

namespace bench {

/// time_handovers for Open MPI's shared-memory transport, at its best setting for the size, which
/// is one of message_sizes. The first call tries all settings, and prints the best.
double open_mpi_handovers(std::size_t size);
/// The same with no setting changed.
double default_open_mpi_handovers(std::size_t size);

enum class MessageMemory : bool { own, from_alloc_mem };
/// The same program under `pinpool mpirun`.
double plugin_handovers(std::size_t size, MessageMemory memory);

}  // namespace bench
