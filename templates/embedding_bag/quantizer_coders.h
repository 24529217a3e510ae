// A coder gives the codes of floats on one grid, in the low bits of each lane. Its `nearest` gives
// the value of the code that lies nearest to a number, for a search that has scaled that itself.
//
// These use the compiler's own vectors, so that a CPU with no vector target has them too.
#pragma once

#include "kernstamp/detail/embedding_bag/quantizer.h"
#include "templates/simd/vector.h"

#ifndef KERNSTAMP_QUANTIZER_BYTES
#define KERNSTAMP_QUANTIZER_BYTES 16
#endif

namespace kernstamp::embedding_bag::detail {
namespace {

using Floats = simd::VectorLanes<float, KERNSTAMP_QUANTIZER_BYTES>;
using Vector = Floats::V;
using Bits = simd::VectorLanes<std::int32_t, KERNSTAMP_QUANTIZER_BYTES>::V;
constexpr std::int64_t kWidth = Floats::kWidth;

// Where it sees that a bound is a constant, GCC makes a comparison and a blend of a minimum.
KERNSTAMP_INLINE Vector bound(float value) {
  const volatile float hidden = value;
  return Floats::splat(hidden);
}

KERNSTAMP_INLINE Vector clamped(Vector value, Vector low, Vector high) {
  return Floats::min(Floats::max(value, low), high);
}
KERNSTAMP_INLINE Vector magnitude(Vector value) { return Vector(Bits(value) & INT32_MAX); }
KERNSTAMP_INLINE Vector with_sign_of(Vector sign, Vector size) {
  return Vector((Bits(sign) & INT32_MIN) | Bits(size));
}
KERNSTAMP_INLINE Bits truncated(Vector value) { return __builtin_convertvector(value, Bits); }

// A scale of 0 stands for a span of one value, whose code may be any.
KERNSTAMP_INLINE Vector divisor_of(const Codebook& book, Grid grid) {
  return Floats::splat(grid.scale != 0 ? grid.scale * book.unit : __builtin_inff());
}

// torch rounds ties to even. ggml rounds them away from 0 for signed codes, and up for the others.
template <Rounding How, bool Signed = false>
struct IntegerCoder {
  static constexpr float kWhole = 0x1.8p23F;  // The last place of a sum with it is worth 1.

  KERNSTAMP_INLINE explicit IntegerCoder(const Codebook& book)
      : lowest(Floats::splat(book.lowest / book.unit)),
        highest(Floats::splat(book.highest / book.unit)),
        zero(book.format.flip != 0 ? Vector{} : -lowest) {}

  KERNSTAMP_INLINE void set(const Codebook& book, Grid grid) {
    bias = Floats::splat(grid.bias);
    factor = How == Rounding::nearest ? divisor_of(book, grid) : Floats::splat(grid.factor);
  }

  KERNSTAMP_INLINE Bits operator()(Vector x) const {
    const Vector exact = How == Rounding::nearest ? (x - bias) / factor : (x - bias) * factor;
    const Vector value = clamped(exact, lowest, highest);
    if constexpr (How == Rounding::torch) return Bits(value + kWhole);
    if constexpr (How == Rounding::nearest) return Bits(value + kWhole) + truncated(zero);
    // With a whole half, the float just under one half would round up.
    const Vector nearly_half = Floats::splat(0x1.fffffep-2F);
    return truncated(value + (Signed ? with_sign_of(value, nearly_half) : zero + 0.5F));
  }

  [[nodiscard]] KERNSTAMP_INLINE Vector nearest(Vector exact) const {
    return clamped(exact, lowest, highest) + kWhole - kWhole;
  }

  Vector lowest, highest, zero;
  Vector bias{}, factor{};
};

// A float with few bits has a sign, `Exponent` bits and `Fraction` bits. This rounds to the
// nearest, and ties to even. It takes sizes that do not overflow the float.
template <int Exponent, int Fraction>
struct SmallFloat {
  static constexpr int kDropped = 23 - Fraction;
  static constexpr std::int32_t kLeastNormal = (129 - (1 << (Exponent - 1))) << 23;

  // Adding this leaves just the bits that are kept.
  [[nodiscard]] KERNSTAMP_INLINE Bits rounder(Vector size) const {
    return (Bits(Floats::max(size, least_normal)) & 0x7F800000) + (kDropped << 23);
  }
  [[nodiscard]] KERNSTAMP_INLINE Vector rounded(Vector size) const {
    return size + Vector(rounder(size)) - Vector(rounder(size));
  }
  // The sum's fraction counts steps, and its exponent says how many came before.
  KERNSTAMP_INLINE Bits operator()(Vector value) const {
    const Bits added = rounder(magnitude(value));
    const Bits steps = Bits(magnitude(value) + Vector(added)) - added;
    const Bits before = (added - (kLeastNormal + (kDropped << 23))) >> kDropped;
    constexpr int kSign = Exponent + Fraction;
    return (steps + before) | (Bits(value) >> (31 - kSign) & 1 << kSign);
  }

  Vector least_normal = bound(float_with(kLeastNormal));
};

template <int Exponent, int Fraction>
struct FloatCoder {
  KERNSTAMP_INLINE explicit FloatCoder(const Codebook& book)
      : highest(Floats::splat(book.highest / book.unit)) {}

  KERNSTAMP_INLINE void set(const Codebook& book, Grid grid) {
    bias = Floats::splat(grid.bias);
    scale = divisor_of(book, grid);
  }

  KERNSTAMP_INLINE Bits operator()(Vector x) const {
    return code(clamped((x - bias) / scale, -highest, highest));
  }

  [[nodiscard]] KERNSTAMP_INLINE Vector nearest(Vector exact) const {
    return with_sign_of(exact, code.rounded(Floats::min(magnitude(exact), highest)));
  }

  SmallFloat<Exponent, Fraction> code;
  Vector highest;
  Vector bias{}, scale{};
};

// Of two values that are as near, the first in the list wins.
struct ListCoder {
  KERNSTAMP_INLINE explicit ListCoder(const Codebook& book)
      : values(book.format.values), count(1 << book.format.bits) {}

  KERNSTAMP_INLINE void set(const Codebook& book, Grid grid) {
    bias = Floats::splat(grid.bias);
    for (int code = 0; code < 16; ++code) scaled[code] = values[code] * book.unit * grid.scale;
  }

  KERNSTAMP_INLINE Bits operator()(Vector x) const {
    Vector error = bound(__builtin_inff());
    Bits best{};
    for (int code = 0; code < count; ++code) {
      const Vector distance = magnitude(scaled[code] - (x - bias));
      best = distance < error ? Bits{} + code : best;
      error = Floats::min(error, distance);
    }
    return best;
  }

  [[nodiscard]] KERNSTAMP_INLINE Vector nearest(Vector exact) const {
    Vector error = bound(__builtin_inff()), best{};
    for (int code = 0; code < count; ++code) {
      const Vector distance = magnitude(values[code] - exact);
      best = distance < error ? Floats::splat(values[code]) : best;
      error = Floats::min(error, distance);
    }
    return best;
  }

  const float* values;
  int count;
  Vector bias{};
  float scaled[16] = {};
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
