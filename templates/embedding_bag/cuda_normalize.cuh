// Rows are scaled to a Euclidean length of 1. Their squares are summed in doubles, where no float's
// square overflows or underflows.
#pragma once

#include "templates/embedding_bag/cuda_output.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

__device__ __forceinline__ double add_square(double squares, double value) {
  return fma(value, value, squares);
}

// The inverse of a length may not fit in a float, so a power of two is kept apart from it.
class InverseLength {
 public:
  __device__ __forceinline__ explicit InverseLength(double squares)
      : power_(squares < 0x1p-100  ? 0x1p90F
               : squares > 0x1p100 ? 0x1p-80F
                                   : 1.0F),
        rest_(squares == 0 ? 0.0F : rsqrtf(as_divisor(squares * power_ * power_))) {}

  [[nodiscard]] __device__ __forceinline__ float times(float value) const {
    return value * power_ * rest_;
  }

 private:
  float power_;
  float rest_;
};

// A team of lanes holds the row in registers. Only the values of a lane that `counts` are part of
// it.
template <int Count, int Team>
__device__ __forceinline__ void normalize_in_team(float* values, bool counts) {
  double squares = 0;
#pragma unroll
  for (int i = 0; i < Count; ++i) squares = add_square(squares, values[i]);
  const InverseLength inverse(sum_across<Team / 2, 1>(counts ? squares : 0.0));
#pragma unroll
  for (int i = 0; i < Count; ++i) values[i] = inverse.times(values[i]);
}

// A warp sums the squares of `value(column)`, in an order that only `columns` decides.
template <class Value>
__device__ __forceinline__ double squares_of(int columns, const Value& value) {
  double squares = 0;
#pragma unroll 1
  for (int column = static_cast<int>(threadIdx.x % kWarp); column < columns; column += kWarp) {
    squares = add_square(squares, value(column));
  }
  return sum_across<kWarp / 2, 1>(squares);
}

// This thread stores every `step`-th of the columns, from its own on.
template <class Value>
__device__ __forceinline__ void store_normalized(Element element, std::uint8_t* out, int columns,
                                                 int step, double squares, const Value& value) {
  const InverseLength inverse(squares);
#pragma unroll 1
  for (int column = static_cast<int>(threadIdx.x) % step; column < columns; column += step) {
    const float scaled = inverse.times(value(column));
    store<1>(element, out, column, &scaled);
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
