// What a solver kernel is given. Plain data only: AVX2 and CUDA sources include this.
#pragma once

#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

#ifdef __CUDACC__
#define KERNSTAMP_SOLVE_INLINE __device__ __forceinline__
#else
#define KERNSTAMP_SOLVE_INLINE inline __attribute__((always_inline))
#endif

namespace kernstamp::solve::detail {

constexpr int kMaxKernelSize = 64;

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
  bool factored;  // `a` holds factors already, and `pivots` is an input
  Strided a;
  Strided factors;
  std::int32_t* pivots;
  void* log_abs;
  void* sign;
  Strided b;  // null for the identity
  Strided x;
  std::int32_t* info;
};

struct CpuEntry {
  void (*run)(const Call& call);
};

struct CudaEntry {
  int (*run)(const Call& call, const kernstamp::detail::Launch& launch);  // a cudaError_t
};

}  // namespace kernstamp::solve::detail
