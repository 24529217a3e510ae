// Sums are joined across lanes, divided, rounded and stored.
#pragma once

#include "templates/embedding_bag/cuda_rows.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

__device__ __forceinline__ float join(bool is_max, float a, float b) {
  return is_max ? max_keeping_nan(a, b) : a + b;
}

// Joins the lanes that share a slice, in a fixed order. Each round halves the columns that a lane
// keeps, so no column is passed on twice. Returns the first column that this lane is left with.
template <int Columns, int Distance, int LastDistance, class Join>
__device__ __forceinline__ int combine(float* acc, int member, const Join& join) {
  if constexpr (Distance < LastDistance) {
    return 0;
  } else if constexpr (Columns == 1) {
    acc[0] = join(acc[0], __shfl_xor_sync(kAllLanes, acc[0], Distance));
    return combine<1, Distance / 2, LastDistance>(acc, member, join);
  } else {
    constexpr int kHalf = Columns / 2;
    const bool upper = (member & Distance) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float given = upper ? acc[i] : acc[i + kHalf];
      acc[i] = join(upper ? acc[i + kHalf] : acc[i], __shfl_xor_sync(kAllLanes, given, Distance));
    }
    return (upper ? kHalf : 0) + combine<kHalf, Distance / 2, LastDistance>(acc, member, join);
  }
}

template <int Distance, int LastDistance, class T>
__device__ __forceinline__ T sum_across(T value) {
#pragma unroll
  for (int distance = Distance; distance >= LastDistance; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// Divides a mean, and gives zeros where there was nothing to pool.
template <int Count>
__device__ __forceinline__ void divide(float* values, bool is_max, double divisor) {
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    if (!is_max) values[i] /= as_divisor(divisor);
    if (divisor == 0) values[i] = 0;
  }
}

__device__ __forceinline__ int bytes_of(Element element) { return element == Element::f32 ? 4 : 2; }

// Rounds to nearest, with ties to even.
__device__ __forceinline__ std::uint32_t narrow(Element element, float value) {
  if (element == Element::f16) return __half_as_ushort(__float2half_rn(value));
  const std::uint32_t bits = __float_as_uint(value);
  return value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

template <int Count>
__device__ __forceinline__ void store(Element element, std::uint8_t* row, std::int64_t column,
                                      const float* values) {
  if (element == Element::f32) {
    float* to = reinterpret_cast<float*>(row) + column;
    if (Count >= 4 && reinterpret_cast<std::uintptr_t>(to) % sizeof(float4) == 0) {
#pragma unroll
      for (int i = 0; i + 4 <= Count; i += 4) {
        __stcs(reinterpret_cast<float4*>(to + i),
               make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]));
      }
    } else {
#pragma unroll
      for (int i = 0; i < Count; ++i) __stcs(to + i, values[i]);
    }
    return;
  }
  std::uint16_t* to = reinterpret_cast<std::uint16_t*>(row) + column;
  std::uint32_t halves[Count];
#pragma unroll
  for (int i = 0; i < Count; ++i) halves[i] = narrow(element, values[i]);
  if (Count >= 4 && reinterpret_cast<std::uintptr_t>(to) % sizeof(uint2) == 0) {
#pragma unroll
    for (int i = 0; i + 4 <= Count; i += 4) {
      __stcs(reinterpret_cast<uint2*>(to + i),
             uint2{halves[i] | halves[i + 1] << 16, halves[i + 2] | halves[i + 3] << 16});
    }
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) __stcs(to + i, static_cast<std::uint16_t>(halves[i]));
  }
}

// This stores `Count` of a lane's sums, from the one that column_of numbers `first`.
template <class Slice, int Count>
__device__ __forceinline__ void store_sums(Element element, std::uint8_t* row, std::int64_t column,
                                           int first, const float* sums) {
  constexpr int kTogether = Count < kRun<Slice> ? Count : kRun<Slice>;
#pragma unroll
  for (int i = 0; i < Count; i += kTogether) {
    store<kTogether>(element, row, column + column_of<Slice>(first + i), sums + i);
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
