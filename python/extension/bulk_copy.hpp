#pragma once

#include <cstddef>

namespace pinpool::python {

/// As memcpy, for bytes that another process is going to read.
void bulk_copy(std::byte* to, const std::byte* from, std::size_t size) noexcept;

}  // namespace pinpool::python
