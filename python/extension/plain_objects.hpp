#pragma once

#include "calls.hpp"

namespace pinpool::python {

/// The pickle of a few numbers and strings in dicts, lists and tuples, which has no array to look
/// for. Null for any other object.
nb::object pickle_if_plain(nb::handle item);

}  // namespace pinpool::python
