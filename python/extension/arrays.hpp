#pragma once

// NumPy arrays over blocks. This is the one place that uses NumPy's C interface.

#include <optional>

#include "inline_bytes.hpp"
#include "locations.hpp"

namespace pinpool::python {

void import_numpy();
/// Whether it is a numpy.ndarray, and of no subclass.
bool is_exact_array(nb::handle item);

/// The offset is that of the element whose indices are all 0. Empty unless `item` is an array that
/// has elements, without pointers, and all in one block.
std::optional<Location> locate_array(nb::handle item);
/// For an array that locate_array() has found. Empty unless a descriptor can tell of it, in a type
/// of NumPy's own.
std::optional<InlineBytes> encode_descriptor_of(nb::handle item, const Location& location);
/// The array in a HeldBlock that those bytes tell of. Null if they are no sound descriptor, or if
/// the array takes more than NumPy.
nb::object decode_array(nb::handle held, std::span<const std::byte> bytes, bool is_read_only);
/// As numpy.empty, in a new block.
nb::object allocate_array(const SharedMembership& membership, nb::handle shape, nb::handle dtype,
                          nb::handle timeout);

}  // namespace pinpool::python
