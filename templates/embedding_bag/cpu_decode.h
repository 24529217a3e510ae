// How CPU kernels turn a row's bytes into floats. A row is a run of units, each a float, a byte
// of codes, or a block of codes with its own scale.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/encoding.h"
#include "templates/simd/codes.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using Floats = simd::Lanes<float>;
using Words = simd::Lanes<std::uint32_t>;
using Vector = Floats::V;
using Run = Floats::Run;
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
  static constexpr bool kHasBias = false;
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return odd_bias; }
};

struct F32Pairs {
  static constexpr int kBytes = 8;
  static constexpr bool kHasBias = true;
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
  static constexpr bool kHasBias = true;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    const Vector both = Floats::splat_f16_pair(at);
    return {Floats::even_lanes(both), both};
  }
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return Floats::odd_lanes(odd_bias); }
  static KERNSTAMP_INLINE bool is_finite(Bytes at) {
    return (((simd::read<std::uint32_t>(at) & 0x7C00'7C00U) + 0x0400'0400U) & 0x8000'8000U) == 0;
  }
};

// A vector is loaded from this in one instruction, and computed from a byte in five.
struct HalvesOfE8m0 {
  std::uint32_t bits[256];
};
constexpr HalvesOfE8m0 kHalvesOfE8m0 = [] {
  HalvesOfE8m0 all{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) all.bits[byte] = half_of_e8m0(byte);
  return all;
}();

template <Real Type>
KERNSTAMP_INLINE Vector splat_real(Bytes at) {
  if constexpr (Type == Real::f16) {
    return simd::splat_f16(at);
  } else if constexpr (Type == Real::e8m0) {
    return Floats::splat(simd::read<float>(kHalvesOfE8m0.bits + *at));
  } else {
    return Floats::splat(real_at(Type, at));
  }
}

// This reads any other scale and bias. The codes are decoded to a `Factor`th of their values.
template <Real Scale, Real Bias, int Factor>
struct OwnPairs {
  static constexpr int kBytes = size_of(Scale) + size_of(Bias);
  static constexpr bool kHasBias = Bias != Real::none;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    return {splat_real<Scale>(at) * static_cast<float>(Factor),
            splat_real<Bias>(at + size_of(Scale))};
  }
  static KERNSTAMP_INLINE Vector spread(Vector odd_bias) { return odd_bias; }
  // A code itself may be NaN.
  static KERNSTAMP_INLINE bool is_finite(Bytes /*at*/) { return false; }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
