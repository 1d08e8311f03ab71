#pragma once

#include <pinpool/result.hpp>

#include <cstdint>
#include <memory>
#include <vector>

#include "core/range.hpp"

namespace pinpool::registration {

/// An allocation on a GPU, or one chunk of cuMemCreate. No other ever has its id.
struct GpuBuffer {
  bool operator==(const GpuBuffer&) const = default;

  core::Range range;
  std::uint64_t id = 0;
  int device = 0;
};

// These two are defined in backends/cuda/. They neither load nor initialize CUDA, and leave the
// caller's current context as it was.

/// Those under a range, by address and without gaps. None if it starts in other memory than a
/// GPU's. Refuses a range that runs past them. It readies them for a device to pin.
Result<std::vector<GpuBuffer>> find_gpu_buffers(core::Range bytes);
/// Whether it is still allocated. False too if the driver does not answer.
bool is_still_allocated(const GpuBuffer& buffer) noexcept;

/// The buffers that were under a range at one time: at least one, by address, and without gaps.
class GpuBuffers {
 public:
  /// Null if the range starts in other memory. Refuses one that is not all on one GPU.
  static Result<std::shared_ptr<const GpuBuffers>> under(core::Range bytes);
  explicit GpuBuffers(std::vector<GpuBuffer> buffers) noexcept : buffers_(std::move(buffers)) {}

  [[nodiscard]] core::Range extent() const noexcept {
    return {buffers_.front().range.begin, buffers_.back().range.end};
  }
  [[nodiscard]] int device() const noexcept { return buffers_.front().device; }
  /// Asks the driver about each.
  [[nodiscard]] bool are_unchanged() const noexcept;
  [[nodiscard]] bool include(const GpuBuffers& others) const noexcept;
  /// Whether some of the others have been freed, as these lie in their place.
  [[nodiscard]] bool displace(const GpuBuffers& others) const noexcept;

 private:
  [[nodiscard]] bool has(const GpuBuffer& buffer) const noexcept;

  std::vector<GpuBuffer> buffers_;
};

}  // namespace pinpool::registration
