#pragma once

// NumPy arrays over blocks. This is the one place that uses NumPy's C interface.

#include <optional>

#include "locations.hpp"

namespace pinpool::python {

void import_numpy();
/// Whether it is a numpy.ndarray, and of no subclass.
bool is_exact_array(nb::handle item);

/// The offset is that of the element whose indices are all 0. Empty unless `item` is an array that
/// has elements, without pointers, and all in one block.
std::optional<Location> locate_array(nb::handle item);
/// For an array that locate_array() has found. Empty unless its type is one that both NumPy and
/// descriptors have.
std::optional<ArrayDescriptor> describe_array(nb::handle item, const Location& location);
/// The array that a checked descriptor tells of. Null if that takes more than NumPy.
nb::object make_array(nb::handle held, const ArrayDescriptor& descriptor);
/// As numpy.empty, in a new block.
nb::object allocate_array(const SharedMembership& membership, nb::handle shape, nb::handle dtype,
                          nb::handle timeout);

}  // namespace pinpool::python
