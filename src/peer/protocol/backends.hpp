#pragma once

#include <pinpool/peers.hpp>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/range.hpp"
#include "os/descriptor.hpp"

// What exposing and importing need of XPMEM and CUDA. The functions are defined in backends/.

namespace pinpool::peer {

/// What lets another process open some of this one's memory.
struct Export {
  core::Range range;             ///< in the owner's addresses
  std::vector<std::byte> bytes;  ///< at most Handle::max_size
  os::Descriptor descriptor;     ///< if the way needs one
};

/// A peer's memory in this process. Destroying it closes it, on any thread and under no lock that a
/// hit needs. A child of fork destroys none of its parent's.
class Opened {
 public:
  explicit Opened(std::byte* local) noexcept : local_(local) {}
  Opened(const Opened&) = delete;
  Opened& operator=(const Opened&) = delete;
  virtual ~Opened() = default;

  /// Where the first export begins.
  [[nodiscard]] std::byte* local() const noexcept { return local_; }

 private:
  std::byte* local_;
};

/// `out_of_memory` and `already_exists` (something that is open is in the way) make the cache close
/// idle entries and try again.
using OpenResult = Result<std::unique_ptr<Opened>>;

// XPMEM

/// Empty if this process can use XPMEM, and else the cause. It lasts for ever. Only the first call
/// is slow.
std::string_view why_no_xpmem();
/// The same as a bool. Once it has turned false, all of this process's attachments have ended.
[[gnu::cold]] bool can_use_xpmem() noexcept;

/// Lets the same user attach some pages. Destroying it ends their attachments.
class Segment {
 public:
  Segment() = default;
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  virtual ~Segment() = default;

  Export exported;
};

/// Runs on the service thread under the StateLock, as the segment's destructor may. A child of fork
/// destroys none of its parent's.
Result<std::unique_ptr<Segment>> make_xpmem_segment(core::Range pages);
/// All of a segment.
OpenResult attach_xpmem(const Export& segment, bool is_writable);

// CUDA. Each call leaves the caller's current context as it was.

struct GpuAllocation {
  bool operator==(const GpuAllocation&) const = default;

  core::Range range;  ///< all of the allocation, or of one chunk of cuMemCreate
  std::uint64_t buffer_id = 0;
  Way way = Way::cuda_ipc;  ///< or cuda_vmm
};

/// The allocations under a range, by address and without gaps: one for cuda_ipc, or chunks for
/// cuda_vmm. None if it is host memory, which is told quickly and without loading or initializing
/// CUDA. Refuses a range that runs past them, and memory that no other process could open.
Result<std::vector<GpuAllocation>> find_gpu_allocations(core::Range range);
Result<Export> export_gpu_allocation(const GpuAllocation& allocation);

/// One cache's way to the GPU. It is thread-safe. What it has opened keeps its context.
class GpuImporter {
 public:
  GpuImporter() = default;
  GpuImporter(const GpuImporter&) = delete;
  GpuImporter& operator=(const GpuImporter&) = delete;
  virtual ~GpuImporter() = default;

  /// Exports that follow each other without gaps come to lie so here too. The driver's IPC cannot
  /// map without write access.
  virtual OpenResult open(Way way, std::span<const Export> exports, bool is_writable) = 0;
  /// Between any two of host memory, this process's GPU memory and what is open. The bytes have
  /// arrived when it returns.
  virtual Result<> copy(std::byte* to, const std::byte* from, std::size_t size) = 0;
};

/// Loads the driver. It works in the primary context of `device`, or else in the context that is
/// current now, or else in the primary context of GPU 0.
Result<std::unique_ptr<GpuImporter>> make_gpu_importer(std::optional<std::size_t> device);

}  // namespace pinpool::peer
