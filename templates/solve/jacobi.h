// What eigh and the SVD share: Jacobi rotations, with one matrix in each lane of `L`. A walk loads
// `a`, calls start(), rotates each pair by its rotation_of() until no lane is_unsettled(), and
// calls finish(). A settled lane is rotated by exactly nothing, so its bits do not depend on the
// others.
#pragma once

#include "templates/solve/steps.h"

namespace kernstamp::solve::detail {
namespace {

// Every finite matrix settles in about ten sweeps. After so many, only rounding errors still move.
constexpr int kMostSweeps = 30;

template <class L>
KERNSTAMP_SOLVE_INLINE auto reciprocal_root(typename L::V value) -> typename L::V {
#ifdef __CUDA_ARCH__
  // A rounded root and quotient would take most of a rotation's time.
  if constexpr (sizeof value == 8) return rsqrt(value);
  const float guess = rsqrtf(value);
  return L::add_product(guess, 0.5F * guess, L::sub_product(1, value * guess, guess));
#else
  return number<L>(1) / L::sqrt(value);
#endif
}

// The value is neither zero nor subnormal.
template <class L>
KERNSTAMP_SOLVE_INLINE auto root(typename L::V value) -> typename L::V {
#ifdef __CUDA_ARCH__
  return value * reciprocal_root<L>(value);
#else
  return L::sqrt(value);
#endif
}

// This makes the symmetric matrix [first, off; off, last] diagonal, by at most 45 degrees.
template <class L>
struct Rotation {
  using V = typename L::V;

  Rotation() = default;
  KERNSTAMP_SOLVE_INLINE Rotation(V first, V off, V last, typename L::Mask is_needed) {
    const V x = L::select(is_needed, last - first, number<L>(1));
    const V y = L::select(is_needed, off + off, number<L>(0));
    const V length = root<L>(L::add_product(x * x, y, y));
    const V gap = L::select(L::greater(number<L>(0), x), -length, length);
    // The half angle points at (x + gap, y), whose squared length is 2 gap (x + gap).
    const V scale = reciprocal_root<L>((gap + gap) * (x + gap));
    cosine = (x + gap) * scale;
    sine = y * scale;
    shift = sine * sine * gap;
  }

  // The elements of the two lines are `step` apart.
  template <int kCount>
  KERNSTAMP_SOLVE_INLINE void apply(V* p, V* q, int step) const {
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kCount; ++k) apply(p[k * step], q[k * step]);
  }

  KERNSTAMP_SOLVE_INLINE void apply(V& p, V& q) const {
    const V first = p;
    const V second = q;
    p = L::sub_product(cosine * first, sine, second);
    q = L::add_product(cosine * second, sine, first);
  }

  V cosine;
  V sine;
  V shift;  // the diagonal becomes first - shift and last + shift
};

// Both methods scale A to about 1, and gather their rotations in `v`.
template <class L, int kSize, bool kSymmetric>
struct Jacobi {
  using Lanes = L;
  using T = typename L::Scalar;
  using V = typename L::V;
  using Mask = typename L::Mask;
  static constexpr int kN = kSize;
  static constexpr bool kIsSymmetric = kSymmetric;

  // A matrix that is not finite is replaced by zeros, and its scale by NaN.
  KERNSTAMP_SOLVE_INLINE void start() {
    V largest = number<L>(0);
    V zero_or_nan = number<L>(0);
    each_given([&](V& element) {
      largest = L::max(L::abs(element), largest);
      zero_or_nan = L::add_product(zero_or_nan, element, number<L>(0));
    });
    const PowerOfTwo<L> power(largest);
    const Mask is_sound = L::equal(zero_or_nan, number<L>(0));
    each_given([&](V& element) {
      element = L::select(is_sound, element * power.reciprocal, number<L>(0));
    });
    scale = power.size + zero_or_nan;
    KERNSTAMP_SOLVE_UNROLL
    for (int at = 0; at < kN * kN; ++at) v[at] = number<L>(at % (kN + 1) == 0 ? 1 : 0);
  }

  V a[kN * kN];
  V v[kN * kN];
  V values[kN];
  V scale;

 protected:
  // An element under this is negligible in a scaled matrix, and its square is still normal.
  static constexpr T kTiny = static_cast<T>(sizeof(T) == 4 ? 0x1p-60 : 0x1p-500);

  template <class Visit>
  KERNSTAMP_SOLVE_INLINE void each_given(const Visit& visit) {
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kN; ++i) {
      KERNSTAMP_SOLVE_UNROLL
      for (int j = 0; j < (kSymmetric ? i + 1 : kN); ++j) visit(a[i * kN + j]);
    }
  }

  static KERNSTAMP_SOLVE_INLINE V dot(const V* x, const V* y, int step, int count = kN) {
    V sum = x[0] * y[0];
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 1; k < count; ++k) sum = L::add_product(sum, x[k * step], y[k * step]);
    return sum;
  }

  static KERNSTAMP_SOLVE_INLINE void multiply(V* line, int step, V factor) {
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) line[k * step] *= factor;
  }

  // Each rotation changes a vector's length by about u. This factor restores it.
  static KERNSTAMP_SOLVE_INLINE V unit_factor(const V* line, int step) {
    return L::sub_product(L::splat(1.5), L::splat(0.5), dot(line, line, step));
  }

  static KERNSTAMP_SOLVE_INLINE void swap_lines(Mask mask, V* p, V* q, int step) {
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) swap_if<L>(mask, p[k * step], q[k * step]);
  }

  // Equal values keep their order. `swapped(mask, k)` hears of each change of k with k + 1.
  template <class Swapped>
  KERNSTAMP_SOLVE_INLINE void sort(const Swapped& swapped) {
    KERNSTAMP_SOLVE_UNROLL
    for (int end = kN - 1; end > 0; --end) {
      KERNSTAMP_SOLVE_UNROLL
      for (int k = 0; k < end; ++k) {
        const Mask mask = kSymmetric ? L::greater(values[k], values[k + 1])
                                     : L::greater(values[k + 1], values[k]);
        swap_if<L>(mask, values[k], values[k + 1]);
        swapped(mask, k);
      }
    }
  }

  // This undoes the scaling, and returns `info`. Adding zero leaves no -0, whose sign would depend
  // on the other lanes.
  KERNSTAMP_SOLVE_INLINE V conclude(bool has_vectors) {
    const Mask is_sound =
        L::both(is_finite<L>(values[0] * scale), is_finite<L>(values[kN - 1] * scale));
    const V zero_or_nan = L::select(is_sound, number<L>(0), L::splat(NAN));
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) values[k] = values[k] * scale + zero_or_nan;
    if (has_vectors) {
      KERNSTAMP_SOLVE_UNROLL
      for (int at = 0; at < kN * kN; ++at) {
        v[at] += zero_or_nan;
        if constexpr (!kSymmetric) a[at] += zero_or_nan;
      }
    }
    return L::select(is_sound, number<L>(0), number<L>(1));
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
