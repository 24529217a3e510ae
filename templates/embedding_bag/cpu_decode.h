// How CPU kernels turn a row's bytes into floats. A row is a run of units, each a float or a byte
// of codes, and a block is one unit for each lane.
#pragma once

#include <cstdint>

#include "templates/simd/scalar.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using Floats = simd::Lanes<float>;
using Words = simd::Lanes<std::uint32_t>;
using Vector = Floats::V;
using Bytes = const std::uint8_t*;
constexpr std::int64_t kBlock = Floats::kWidth;

template <class Halves = Words>
KERNSTAMP_INLINE Vector load_bf16(Bytes at, auto... count) {
  if constexpr (requires { Halves::load_high_u16(at, count...); }) {
    return Vector(Halves::load_high_u16(at));
  } else {
    return Vector(Halves::load_u16(at, count...) << 16);
  }
}

// A row's scale is in every lane, and its bias in at least the odd ones. `spread` gives a bias, or
// a sum of biases, to every lane.
struct Pair {
  Vector scale;
  Vector odd_bias;
};

struct NoPairs {
  static constexpr int kBytes = 0;
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return odd_bias; }
};

struct F32Pairs {
  static constexpr int kBytes = 8;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    return {Floats::splat(simd::read<float>(at)), Floats::splat(simd::read<float>(at + 4))};
  }
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return odd_bias; }
  // Adding 1 to an exponent of all ones carries into the sign.
  static KERNSTAMP_INLINE bool is_finite(Bytes at) {
    const std::uint64_t exponents = simd::read<std::uint64_t>(at) & 0x7F800000'7F800000U;
    return ((exponents + 0x00800000'00800000U) & 0x80000000'80000000U) == 0;
  }
};

struct F16Pairs {
  static constexpr int kBytes = 4;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    const Vector both = Floats::splat_f16_pair(at);
    return {Floats::even_lanes(both), both};
  }
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return Floats::odd_lanes(odd_bias); }
  static KERNSTAMP_INLINE bool is_finite(Bytes at) {
    return (((simd::read<std::uint32_t>(at) & 0x7C00'7C00U) + 0x0400'0400U) & 0x8000'8000U) == 0;
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
