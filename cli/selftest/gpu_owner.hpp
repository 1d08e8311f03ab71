#pragma once

#include <pinpool/pinpool.hpp>

#include <array>
#include <cstdint>
#include <vector>

#include "os/descriptor.hpp"

// The second process of the GPU selftests, which owns the memory. CUDA does not survive a fork, so
// it is this program again, with a hidden subcommand.

namespace pinpool::cli {

inline constexpr const char* gpu_owner_command = "selftest-gpu-owner";

/// Its memory is divided into views of equal size, and each is filled with one value.
struct GpuViews {
  static constexpr std::size_t count = 4;

  std::array<Token, count> tokens;
  std::array<std::uint8_t, count> values;
};

class GpuOwner {
 public:
  /// cuda_ipc or cuda_vmm. In the latter, every view lies across two chunks.
  explicit GpuOwner(Way way);
  GpuOwner(const GpuOwner&) = delete;
  GpuOwner& operator=(const GpuOwner&) = delete;
  ~GpuOwner();

  /// Frees the memory that it has, if any, and exposes new memory. Before it frees, it withdraws
  /// cuda_ipc memory; chunks it replaces under their importers, which CUDA allows.
  GpuViews renew();
  /// What its views have now. A view whose bytes differ has 0.
  GpuViews look();

 private:
  GpuViews ask(char request);

  os::Descriptor socket_;
  pid_t process_ = 0;
};

/// The subcommand: answers on its standard input until that is closed.
void serve_as_gpu_owner(Way way);

/// The value that all the bytes have, or 0.
std::uint8_t common_value(std::span<const std::byte> bytes);

}  // namespace pinpool::cli
