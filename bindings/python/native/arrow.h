// Reads Arrow's list arrays through its PyCapsule interface, which needs none of its libraries.
#pragma once

#include <optional>

#include "ragged.h"

namespace kernstamp::python {

bool is_arrow(nb::handle value);

// The values of one chunk are not copied, unless they are Arrow's bools, which are bits. This
// returns nothing if the producer lacks a package, or for a flat array that `may_be_flat`.
std::optional<Ragged> read_arrow(const char* name, nb::handle value, bool may_be_flat);

}  // namespace kernstamp::python
