// The functions that an optimiser's update may call, at each of the three levels of its values.
#pragma once

#include <cmath>
#include <cstdint>

#include "templates/simd/scalar.h"

namespace kernstamp::training::detail {
namespace {

// On a GPU and on the scalar target, a vector is one float.
using Floats = simd::Lanes<float>;
using Words = simd::Lanes<std::uint32_t>;
using Vector = Floats::V;

// A stage ends with a sum over the row.
template <int kNumber>
struct Stage {};

// As in NumPy, a NaN passes through min, max and sign, and fails every comparison.
template <class Lanes>
struct Arithmetic {
  using V = typename Lanes::V;

  static KERNSTAMP_INLINE V splat(float value) { return Lanes::splat(value); }
  static KERNSTAMP_INLINE V sqrt(V x) { return Lanes::sqrt(x); }
  static KERNSTAMP_INLINE V abs(V x) { return Lanes::abs(x); }
  static KERNSTAMP_INLINE V square(V x) { return x * x; }

  static KERNSTAMP_INLINE V if_greater(V a, V b, V yes, V no) {
    return Lanes::select(Lanes::greater(a, b), yes, no);
  }
  static KERNSTAMP_INLINE V if_equal(V a, V b, V yes, V no) {
    return Lanes::select(Lanes::equal(a, b), yes, no);
  }
  static KERNSTAMP_INLINE V if_at_least(V a, V b, V yes, V no) {
    return if_greater(a, b, yes, if_equal(a, b, yes, no));
  }

  static KERNSTAMP_INLINE V min(V a, V b) { return if_equal(a, a, if_greater(b, a, a, b), a); }
  static KERNSTAMP_INLINE V max(V a, V b) { return if_equal(a, a, if_greater(a, b, a, b), a); }
  static KERNSTAMP_INLINE V sign(V x) {
    return if_greater(x, splat(0), splat(1), if_greater(splat(0), x, splat(-1), x));
  }
};

using PerElement = Arithmetic<Floats>;
using PerRow = Arithmetic<simd::OneLane<float>>;

// These run on the host, even in a CUDA source.
struct PerCall {
  static double sqrt(double x) { return ::sqrt(x); }
  static double abs(double x) { return ::fabs(x); }
  static double square(double x) { return x * x; }
  static double power(double base, double exponent) { return ::pow(base, exponent); }
  static double if_greater(double a, double b, double yes, double no) { return a > b ? yes : no; }
  static double if_equal(double a, double b, double yes, double no) { return a == b ? yes : no; }
  static double if_at_least(double a, double b, double yes, double no) { return a >= b ? yes : no; }
  static double min(double a, double b) { return if_equal(a, a, a < b ? a : b, a); }
  static double max(double a, double b) { return if_equal(a, a, a > b ? a : b, a); }
  static double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
};

}  // namespace
}  // namespace kernstamp::training::detail
