// The short way for ks.linalg. Arranging the arguments in Python takes longer than a small call.
#pragma once

#include "family.h"

namespace kernstamp::python {

// Runs an operation of solve_signature.h over any leading axes, and returns its results but `info`.
// This returns None, and leaves the call to Python, unless a generated kernel takes the arguments
// as they are: dense NumPy arrays or plain tensors, of one dtype, with nothing to broadcast. With
// `check`, it also does so if a system fails.
nb::object run_plain_linalg(const Family& solvers, std::size_t operation, std::size_t method,
                            bool check, nb::handle a, nb::handle b);

}  // namespace kernstamp::python
