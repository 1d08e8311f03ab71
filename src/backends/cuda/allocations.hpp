#pragma once

#include <optional>
#include <vector>

#include "backends/cuda/driver.hpp"
#include "core/range.hpp"

// What the driver knows of an address. None of this loads or initializes CUDA, or needs a context.

namespace pinpool::cuda {

enum class AllocationKind {
  plain,           ///< cuMemAlloc, or opened by cuIpcOpenMemHandle
  chunk,           ///< one mapping of cuMemCreate's memory
  managed,         ///< cuMemAllocManaged
  stream_ordered,  ///< cuMemAllocAsync
};

struct Allocation {
  core::Range range;
  std::uint64_t buffer_id = 0;
  AllocationKind kind = AllocationKind::plain;
  Device device = 0;
  ContextHandle context = nullptr;  ///< chunks and stream-ordered memory have none
  bool has_descriptor = false;      ///< a chunk that can be exported as one
};

/// Nothing unless the address is in GPU memory. One call to the driver.
std::optional<std::uint64_t> buffer_id_at(std::uintptr_t address) noexcept;

/// Whether the address is in host memory that CUDA has page-locked.
bool is_page_locked(const Driver& driver, const void* address) noexcept;

/// Has a blocking copy into it return only once the bytes are there, as a device that reads it next
/// needs. Chunks do not allow that.
void make_copies_synchronous(const Allocation& allocation) noexcept;

/// The allocations under a range, in order: chunks without gaps, or one of any other kind. None if
/// it begins in host memory, page-locked or not. Refuses a range that runs past them, or
/// begins where addresses are only reserved.
Result<std::vector<Allocation>> allocations_under(core::Range range);

}  // namespace pinpool::cuda
