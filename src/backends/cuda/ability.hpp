#pragma once

#include <pinpool/result.hpp>

#include <string>

#include "backends/cuda/driver.hpp"

namespace pinpool::cuda {

/// The driver's version, and each GPU with what it can share. It initializes CUDA, which a later
/// child of fork then cannot use. Otherwise `unsupported`, with the reason and the remedy.
Result<std::string> describe_ability();

/// What the driver calls the GPU.
std::string device_name(const Driver& driver, Device device);

/// Whether the GPU has cuMemCreate, and can export its chunks as descriptors.
bool can_share_chunks(const Driver& driver, Device device) noexcept;

}  // namespace pinpool::cuda
