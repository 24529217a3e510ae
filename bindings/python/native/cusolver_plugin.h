// kernstamp::cusolver is a shared object of its own beside the extension, so that importing the
// package does not load cuSOLVER. Both come from one build, and so share their C++ types.
#pragma once

#include "kernstamp/cusolver.h"

namespace kernstamp::python {

struct CusolverPlugin {
  decltype(&cusolver::register_kernels) register_kernels;
  decltype(&cusolver::solve_sparse) solve_sparse;
};

}  // namespace kernstamp::python

extern "C"
    [[gnu::visibility("default")]] const kernstamp::python::CusolverPlugin kernstamp_cusolver;
