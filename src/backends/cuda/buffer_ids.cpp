#include "backends/cuda/allocations.hpp"
#include "registration/registrar/gpu_buffers.hpp"

namespace pinpool::registration {

Result<std::vector<GpuBuffer>> find_gpu_buffers(core::Range bytes) {
  auto allocations = cuda::allocations_under(bytes);
  PINPOOL_TRY(allocations);
  std::vector<GpuBuffer> buffers;
  for (const cuda::Allocation& allocation : *allocations) {
    // Its pages move between the host and the GPUs while its id stays.
    if (allocation.kind == cuda::AllocationKind::managed) break;
    cuda::make_copies_synchronous(allocation);
    buffers.push_back({allocation.range, allocation.buffer_id, allocation.device});
  }
  return buffers;
}

bool is_still_allocated(const GpuBuffer& buffer) noexcept {
  return cuda::buffer_id_at(buffer.range.begin) == buffer.id;
}

}  // namespace pinpool::registration
