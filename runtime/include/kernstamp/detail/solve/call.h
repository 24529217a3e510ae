// What a solver kernel is given. Kernels include this, so it is plain data.
#pragma once

#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

#ifdef __CUDACC__
#define KERNSTAMP_SOLVE_INLINE __device__ __forceinline__
#define KERNSTAMP_SOLVE_LOOP _Pragma("unroll 1")
#define KERNSTAMP_SOLVE_UNROLL _Pragma("unroll")
#else
#define KERNSTAMP_SOLVE_INLINE inline __attribute__((always_inline))
#define KERNSTAMP_SOLVE_LOOP _Pragma("GCC unroll 1")
#define KERNSTAMP_SOLVE_UNROLL
#endif

namespace kernstamp::solve::detail {

constexpr int kMaxKernelSize = 64;
// A QR kernel takes at most this many rows. solve/pieces.h cuts a taller system.
constexpr int kPieceRows = 128;
// A CPU kernel gets `Call::scratch` for larger systems, since a group of them may fill a small
// stack.
constexpr int kLargestWithoutScratch = 20;
constexpr int kScratchAlignment = kernstamp::detail::kWidestVector;
constexpr int kScratchBytes = (kMaxKernelSize + 1) * (kMaxKernelSize + 1) * kScratchAlignment;

// Element (i, j) of system s is data[s * system + i * row + j * column].
struct Strided {
  void* data;
  std::int64_t system;
  std::int64_t row;
  std::int64_t column;
};

// Every operation is some steps of one sequence, and leaves the others' pointers null.
struct Call {
  std::int64_t batch;  // not 0
  int n;
  int rhs;
  bool factored;       // `a` holds factors already, and `pivots` is an input
  bool shares_factor;  // all systems have one A, so its factor may serve them all
  Strided a;
  Strided factors;
  std::int32_t* pivots;
  void* log_abs;
  void* sign;  // with no `log_abs`, it gets the determinant itself
  Strided b;   // null for the identity. On the CPU, system s then begins at its column s * b.system
  Strided x;
  std::int32_t* info;
  void* scratch;
  bool (*interrupted)();  // once it is true, a CPU kernel may leave anything in its outputs
  kernstamp::detail::FaultSink faults;  // if it has a gate, a GPU reports a failed system to it

  // These are for QR. With `factors` it solves nothing: it reduces each piece of `rows` rows to a
  // triangle in `factors`, and that piece of b to n rows of x.
  int equations;  // in the caller's system
  int rows;
  int pieces;
  int columns_each;  // a CUDA thread takes so many of b. If that is not all, `info` holds zeros

  // These are for eigh and the SVD. The eigenvectors go to `u`.
  Strided values;
  Strided u;
  Strided vt;
};

KERNSTAMP_HOST_DEVICE static inline bool has_determinant(const Call& call) {
  return call.log_abs != nullptr || call.sign != nullptr;
}

struct CpuEntry {
  void (*run)(const Call& call);
};

struct CudaEntry {
  int (*run)(const Call& call, const kernstamp::detail::Launch& launch);  // a cudaError_t
};

}  // namespace kernstamp::solve::detail
