#include "registration/registrar/gpu_buffers.hpp"

#include <algorithm>

#include "core/error.hpp"

namespace pinpool::registration {

Result<std::shared_ptr<const GpuBuffers>> GpuBuffers::under(core::Range bytes) {
  auto found = find_gpu_buffers(bytes);
  PINPOOL_TRY(found);
  if (found->empty()) return nullptr;
  for (const GpuBuffer& buffer : *found) {
    if (buffer.device == found->front().device) continue;
    return core::fail(Status::invalid_argument,
                      "cannot pin {} at {:#x}: it passes from GPU {} to GPU {} at {:#x}; acquire "
                      "each part by itself",
                      core::size_text(bytes.size()), bytes.begin, found->front().device,
                      buffer.device, buffer.range.begin);
  }
  return std::make_shared<const GpuBuffers>(std::move(*found));
}

bool GpuBuffers::are_unchanged() const noexcept {
  const os::NoCancel no_cancel;
  return std::ranges::all_of(buffers_, is_still_allocated);
}

bool GpuBuffers::has(const GpuBuffer& buffer) const noexcept {
  const auto start_of = [](const GpuBuffer& own) { return own.range.begin; };
  const auto at = std::ranges::lower_bound(buffers_, buffer.range.begin, {}, start_of);
  return at != buffers_.end() && *at == buffer;
}

bool GpuBuffers::include(const GpuBuffers& others) const noexcept {
  return std::ranges::all_of(others.buffers_, [&](const GpuBuffer& other) { return has(other); });
}

bool GpuBuffers::displace(const GpuBuffers& others) const noexcept {
  return std::ranges::any_of(others.buffers_, [&](const GpuBuffer& other) {
    return other.range.overlaps(extent()) && !has(other);
  });
}

}  // namespace pinpool::registration
