#pragma once

#include <cstdint>

#include "os/descriptor.hpp"
#include "os/memory.hpp"

// Open-file-description locks on single bytes. The kernel drops one when the last reference to its
// description goes, so the description must never be mapped, sent, or kept by a child of fork.

namespace pinpool::os {

/// Opens `file` again, as a description that nobody else has. Needs /proc.
SysResult<Descriptor> reopen(int file, Rights rights = Rights::read_write);

/// `position` is below 2^63, and may lie beyond the file's end.
SysResult<> lock_byte(int description, std::uint64_t position) noexcept;

/// Whether another description has the byte locked.
SysResult<bool> byte_is_locked(int description, std::uint64_t position) noexcept;

}  // namespace pinpool::os
