// Part of a batch is copied to this layout, which the vendor's routines take and overwrite.
#pragma once

#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/solve/call.h"

namespace kernstamp::cusolver::detail {

// Both `a` and `x` are column-major, with `rows` elements from one column to the next.
struct Packed {
  bool wide;  // doubles
  int parts;  // 2 for complex numbers
  bool cholesky;
  bool lu;
  int rows;
  int n;
  int rhs;
  std::int64_t first;  // in the caller's batch
  int systems;
  // So many of the caller's systems have each A. If that is not 1, there is one system here, with
  // all of their columns side by side.
  int sharers;

  void* a;
  void* x;  // b, until it is solved
  void** a_pointers;
  void** x_pointers;
  std::int32_t* pivots;
  std::int32_t* infos;      // the vendor's `info` of each factor, and then ours; and one to spare
  std::int32_t* lost;       // not 0 if the screen stops a system; later, the rule's lost pivot
  std::int32_t* exponents;  // QR has divided each column of A and b by 2 to this power
  void* vectors;            // the rule's scratch
  void* scales;             // QR's, for one system
  void* scratch;
  int scratch_elements;

  [[nodiscard]] KERNSTAMP_HOST_DEVICE bool is_qr() const { return !lu && !cholesky; }
};

// Each queues kernels, and returns a cudaError_t.
using Step = int(const solve::detail::Call& call, const Packed& packed,
                 const kernstamp::detail::Launch& launch);

Step pack;
// Writes all that follows from the factors, and makes the pivots safe to solve with.
Step unpack_factors;
Step unpack_solutions;

// This has no entry, and only loads these kernels.
extern const kernstamp::detail::KernelCode kPackingCode;

}  // namespace kernstamp::cusolver::detail
