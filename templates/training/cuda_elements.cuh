// How a lane loads and stores its share of a row.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

#include "kernstamp/detail/training/call.h"
#include "templates/training/cuda_warp.cuh"
#include "templates/training/rounding.h"

namespace kernstamp::training::detail {
namespace {

__device__ inline float from_half(Element element, std::uint32_t half) {
  if (element == Element::bf16) return floats_of(half << 16);
  return __half2float(__ushort_as_half(static_cast<unsigned short>(half)));
}

// This rounds to the nearest f16, but cuts off what bf16 cannot hold.
__device__ inline std::uint32_t to_half(Element element, float value) {
  return element == Element::bf16 ? bits_of(value) >> 16 : __half_as_ushort(__float2half_rn(value));
}

__device__ inline void prefetch([[maybe_unused]] const void* at) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
#endif
}

// A team of lanes takes one row, a tile of columns at a time. In a tile, each lane has two slices
// of `Width` elements. That gives a warp twice the teams, which share the fixed cost of a row.
template <int Width>
struct Team {
  static constexpr int kWidth = Width;
  static constexpr int kSlices = 2;
  static constexpr int kTile = kLanes * kWidth * kSlices;  // Only a whole warp has a second one.

  struct Floats {
    float at[kSlices][kWidth];
  };
  struct Words {
    std::uint32_t at[kSlices][kWidth];
  };

  __device__ explicit Team(int of_dim) : dim(of_dim) {
    while (shift < 5 && kWidth * kSlices << shift < dim) ++shift;
    first_column = (lane_number() & (lanes() - 1)) * kWidth;
  }

  [[nodiscard]] __device__ int lanes() const { return 1 << shift; }
  [[nodiscard]] __device__ int number() const { return lane_number() >> shift; }
  [[nodiscard]] __device__ int in_a_warp() const { return kLanes >> shift; }

  // Calls `body(slice, its column)` for this lane's slices, in the tile where it has `column`.
  // That must lie within the row.
  template <class Body>
  __device__ __forceinline__ void for_each_slice(int column, const Body& body) const {
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const int own = column + (slice * kWidth << shift);
      if (slice == 0 || own < dim) body(slice, own);
    }
  }

  // Gradients are read many times, and partial sums by another multiprocessor than wrote them. So
  // both stay in the second-level cache.
  __device__ __forceinline__ void load_shared(const float* row, int column, Floats& to) const {
    for_each_slice(column, [&](int slice, int own) {
      if constexpr (kWidth == 1) {
        to.at[slice][0] = __ldcg(row + own);
      } else {
        const float4 all = __ldcg(reinterpret_cast<const float4*>(row + own));
        std::memcpy(to.at[slice], &all, sizeof all);
      }
    });
  }

  __device__ __forceinline__ void store_shared(float* row, int column, const Floats& from) const {
    for_each_slice(column, [&](int slice, int own) {
      const float* at = from.at[slice];
      if constexpr (kWidth == 1) {
        row[own] = at[0];
      } else {
        *reinterpret_cast<float4*>(row + own) = make_float4(at[0], at[1], at[2], at[3]);
      }
    });
  }

  // A row is met once, so it is the first to leave the cache.
  [[nodiscard]] __device__ __forceinline__ Words load(Element element, const void* row,
                                                      int column) const {
    const auto* floats = static_cast<const unsigned*>(row);
    const auto* halves = static_cast<const unsigned short*>(row);
    Words words = {};
    for_each_slice(column, [&](int slice, int own) {
      if constexpr (kWidth == 1) {
        words.at[slice][0] = element == Element::f32 ? __ldcs(floats + own) : __ldcs(halves + own);
      } else if (element == Element::f32) {
        const uint4 all = __ldcs(reinterpret_cast<const uint4*>(floats + own));
        std::memcpy(words.at[slice], &all, sizeof all);
      } else {
        const uint2 all = __ldcs(reinterpret_cast<const uint2*>(halves + own));
        std::memcpy(words.at[slice], &all, sizeof all);
      }
    });
    return words;
  }

  // This waits for the load, so it comes as late as it can.
  static __device__ __forceinline__ Floats widened(Element element, const Words& words) {
    Floats floats;
    for (int slice = 0; slice < kSlices; ++slice) {
      for (int i = 0; i < kWidth; ++i) {
        const std::uint32_t* own = words.at[slice];
        floats.at[slice][i] = element == Element::f32
                                  ? floats_of(own[i])
                                  : from_half(element, own[i / 2] >> i % 2 * 16);
      }
    }
    return floats;
  }

  static __device__ __forceinline__ void store(Element element, void* row, int column,
                                               const float* at) {
    float* const floats = static_cast<float*>(row) + column;
    unsigned short* const halves = static_cast<unsigned short*>(row) + column;
    const auto half = [&](int i) { return to_half(element, at[i]); };
    if constexpr (kWidth == 1) {
      if (element == Element::f32) return __stcs(floats, at[0]);
      __stcs(halves, static_cast<unsigned short>(half(0)));
    } else if (element == Element::f32) {
      __stcs(reinterpret_cast<float4*>(floats), make_float4(at[0], at[1], at[2], at[3]));
    } else {
      const uint2 all = {half(0) | half(1) << 16, half(2) | half(3) << 16};
      __stcs(reinterpret_cast<uint2*>(halves), all);
    }
  }

  int dim;
  int shift = 0;
  int first_column;  // this lane's
};

}  // namespace
}  // namespace kernstamp::training::detail
