// The two phases that solve_sparse needs of a library. sparse_cusolver.cc alone calls cusolverSp,
// which is deprecated; a file with these functions on cuDSS could replace it. Both are called with
// the device current.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernstamp/solve.h"

namespace kernstamp::cusolver::detail {

// Valid, and with both triangles.
struct Pattern {
  int n;
  int entries;
  const std::int32_t* row_offsets;
  const std::int32_t* columns;
};

// On the host. Writes the rows in an order that keeps the factor sparse.
Status order_rows(const Pattern& pattern, std::span<std::int32_t> order, CUstream_st* stream);

struct SparseCall {
  solve::Method method;
  solve::Type type;
  Pattern pattern;
  const void* values;
  const void* b;
  void* x;
  double tolerance;  // a diagonal element of the factor fails if it is no larger
};

// On the device, with no reordering. Returns the row at which the factorisation failed, if it did.
Result<std::optional<int>> factor_and_solve(const SparseCall& call, CUstream_st* stream);

}  // namespace kernstamp::cusolver::detail
