// For ks.linalg on one small matrix, where reshaping it in Python would cost more than NumPy's
// call.
#pragma once

#include "family.h"

namespace kernstamp::python {

// Runs an operation of solve_signature.h with no batch axis, and returns its results but `info`.
// `b` may be a vector. This returns None, and leaves the call to Python, if the system fails or the
// arguments are anything but dense NumPy arrays that a generated kernel takes.
nb::object on_single_matrix(const Family& solvers, std::size_t operation, std::size_t method,
                            nb::handle a, nb::handle b);

}  // namespace kernstamp::python
