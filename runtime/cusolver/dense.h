// A dense plan needs these routines of a library. dense_cusolver.cc has them, and tests that run
// without a GPU put the scalar reference in their place. All are called with the device current.
#pragma once

#include "cusolver/packed.h"
#include "kernstamp/solve.h"

namespace kernstamp::cusolver::detail {

// The arrays of `packed` are not there yet.
Result<int> scratch_elements(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept;
// Overwrites `a` and `pivots` as LAPACK does, and for Cholesky also `infos`. QR solves here too.
Status factor(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept;
// LU and Cholesky solve here, and overwrite `x`.
Status substitute(solve::Type type, const Packed& packed, CUstream_st* stream) noexcept;

}  // namespace kernstamp::cusolver::detail
