#pragma once

#include <pinpool/result.hpp>

#include <cstdint>
#include <string_view>

#include "backends/cuda/api.hpp"
#include "core/error.hpp"

namespace pinpool::cuda {

/// libcuda.so.1, loaded on first use and never unloaded.
struct Driver {
  /// Loads and initializes it. `unsupported`, with the remedy, if it is missing or too old, if
  /// there is no GPU, and in a child of fork whose parent had initialized it.
  static Result<const Driver*> load();
  /// Null unless somebody in this process has initialized CUDA, without which it has no GPU memory.
  /// It loads and initializes nothing, and makes a system call only after a library was loaded.
  static const Driver* if_initialized() noexcept;

  /// "<attempt>: <what the code means>", with the status that fits.
  [[nodiscard]] core::Failure fail(Code code, std::string_view attempt) const;
  Result<> check(Code code, std::string_view attempt) const {
    if (code != Code::success) return fail(code, attempt);
    return {};
  }

  [[nodiscard]] bool has(Device device, DeviceAttribute attribute) const noexcept;

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINPOOL_DECLARE(name, symbol, parameters) Code(*name) parameters;
  PINPOOL_CUDA_ENTRY_POINTS(PINPOOL_DECLARE)
#undef PINPOOL_DECLARE
};

inline DevicePointer device_pointer(const void* address) noexcept {
  return reinterpret_cast<std::uintptr_t>(address);
}

inline std::byte* byte_pointer(DevicePointer address) noexcept {
  return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace pinpool::cuda
