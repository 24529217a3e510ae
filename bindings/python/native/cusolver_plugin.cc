#include "cusolver_plugin.h"

const kernstamp::python::CusolverPlugin kernstamp_cusolver = {kernstamp::cusolver::register_kernels,
                                                              kernstamp::cusolver::solve_sparse};
