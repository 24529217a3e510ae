// A warp serves as the team of PivotRule.
#pragma once

#include <cuda_runtime.h>

#include "kernstamp/detail/solve/numbers.h"

namespace kernstamp::solve::detail {
namespace {

struct Warp {
  static constexpr int kSize = 32;
  static __device__ int rank() { return static_cast<int>(threadIdx.x % kSize); }

  template <class Real>
  static __device__ Real sum(Real own) {
    for (int apart = kSize / 2; apart > 0; apart /= 2) own += __shfl_xor_sync(~0U, own, apart);
    return own;
  }
  template <class Real>
  static __device__ Complex<Real> sum(Complex<Real> own) {
    return {sum(own.re), sum(own.im)};
  }
  template <class Real>
  static __device__ Real max(Real own) {
    for (int apart = kSize / 2; apart > 0; apart /= 2) {
      own = larger(own, __shfl_xor_sync(~0U, own, apart));
    }
    return own;
  }
  template <class T>
  static __device__ void store(T& to, T value) {
    __syncwarp();
    if (rank() == 0) to = value;
    __syncwarp();
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
