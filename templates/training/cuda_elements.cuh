// How a lane loads and stores its slice of a row, which has one element or four.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernstamp/detail/training/call.h"
#include "templates/training/cuda_warp.cuh"
#include "templates/training/rounding.h"

namespace kernstamp::training::detail {
namespace {

template <int kWidth>
struct Slice {
  float at[kWidth];
};

__device__ inline float from_half(Element element, std::uint32_t half) {
  if (element == Element::bf16) return floats_of(half << 16);
  return __half2float(__ushort_as_half(static_cast<unsigned short>(half)));
}

// This rounds to the nearest f16, but cuts off what bf16 cannot hold.
__device__ inline std::uint32_t to_half(Element element, float value) {
  return element == Element::bf16 ? bits_of(value) >> 16 : __half_as_ushort(__float2half_rn(value));
}

// Gradients are read many times, and partial sums by another multiprocessor than wrote them. So
// both stay in the second-level cache.
template <int kWidth>
__device__ __forceinline__ Slice<kWidth> load_shared(const float* at) {
  if constexpr (kWidth == 1) {
    return {{__ldcg(at)}};
  } else {
    const float4 all = __ldcg(reinterpret_cast<const float4*>(at));
    return {{all.x, all.y, all.z, all.w}};
  }
}

template <int kWidth>
__device__ __forceinline__ void store_shared(float* at, const Slice<kWidth>& slice) {
  if constexpr (kWidth == 1) {
    *at = slice.at[0];
  } else {
    *reinterpret_cast<float4*>(at) =
        make_float4(slice.at[0], slice.at[1], slice.at[2], slice.at[3]);
  }
}

// A row is met once, so it is the first to leave the cache. Its bits are widened only when they are
// needed, since that waits for the load.
template <int kWidth>
struct Stored {
  std::uint32_t words[kWidth];

  static __device__ __forceinline__ Stored load(Element element, const void* row, int column) {
    if constexpr (kWidth == 1) {
      if (element == Element::f32) return {{__ldcs(static_cast<const unsigned*>(row) + column)}};
      return {{__ldcs(static_cast<const unsigned short*>(row) + column)}};
    } else if (element == Element::f32) {
      const uint4 all = __ldcs(static_cast<const uint4*>(row) + column / 4);
      return {{all.x, all.y, all.z, all.w}};
    } else {
      const uint2 all = __ldcs(static_cast<const uint2*>(row) + column / 4);
      return {{all.x, all.y}};
    }
  }

  [[nodiscard]] __device__ __forceinline__ Slice<kWidth> widened(Element element) const {
    Slice<kWidth> slice;
    if (element == Element::f32) {
      for (int i = 0; i < kWidth; ++i) slice.at[i] = floats_of(words[i]);
    } else {
      for (int i = 0; i < kWidth; ++i) slice.at[i] = from_half(element, words[i / 2] >> i % 2 * 16);
    }
    return slice;
  }
};

template <int kWidth>
__device__ __forceinline__ void store(Element element, void* row, int column,
                                      const Slice<kWidth>& slice) {
  const float* at = slice.at;
  const auto half = [&](int i) { return to_half(element, at[i]); };
  if constexpr (kWidth == 1) {
    if (element == Element::f32) return __stcs(static_cast<float*>(row) + column, at[0]);
    __stcs(static_cast<unsigned short*>(row) + column, static_cast<unsigned short>(half(0)));
  } else if (element == Element::f32) {
    __stcs(static_cast<float4*>(row) + column / 4, make_float4(at[0], at[1], at[2], at[3]));
  } else {
    const uint2 all = {half(0) | half(1) << 16, half(2) | half(3) << 16};
    __stcs(static_cast<uint2*>(row) + column / 4, all);
  }
}

__device__ inline void prefetch([[maybe_unused]] const void* at) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
#endif
}

// A team of lanes takes one row, a tile of columns at a time.
template <int kWidth>
struct Team {
  __device__ explicit Team(int of_dim) : dim(of_dim) {
    while (shift < 5 && kWidth << shift < dim) ++shift;
    column = (lane_number() & (lanes() - 1)) * kWidth;
  }

  [[nodiscard]] __device__ int lanes() const { return 1 << shift; }
  [[nodiscard]] __device__ int number() const { return lane_number() >> shift; }
  [[nodiscard]] __device__ int in_a_warp() const { return kLanes >> shift; }

  static constexpr int kTile = kLanes * kWidth;  // Only a whole warp has a second one.

  int dim;
  int shift = 0;
  int column;  // this lane's first
};

}  // namespace
}  // namespace kernstamp::training::detail
