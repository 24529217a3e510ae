// solve_sparse needs two phases of a library, and calls both with the device current. Only
// sparse_cusolver.cc calls cusolverSp, which is deprecated; a file on cuDSS could replace it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kernstamp/solve.h"

namespace kernstamp::cusolver::detail {

// A pattern has been checked, and has both triangles.
struct Pattern {
  int n;
  int entries;
  const std::int32_t* row_offsets;
  const std::int32_t* columns;
};

// Runs on the host, and writes the rows in an order that keeps the factor sparse.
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

// Runs on the device with no reordering. Returns the row at which the factorisation failed, if any.
Result<std::optional<int>> factor_and_solve(const SparseCall& call, CUstream_st* stream);

}  // namespace kernstamp::cusolver::detail
