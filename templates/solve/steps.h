// The steps that solvers share on every target. `L` is the vector layer's Lanes. Row numbers and
// `info` are kept as floating-point numbers, so that one mask serves them and the elements.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/detail/solve/singular.h"
#include "templates/simd/scalar.h"

namespace kernstamp::solve::detail {
namespace {

using simd::OneLane;

template <class L>
KERNSTAMP_SOLVE_INLINE auto number(int value) -> typename L::V {
  return L::splat(static_cast<typename L::Scalar>(value));
}

template <class L>
KERNSTAMP_SOLVE_INLINE auto is_finite(typename L::V value) -> typename L::Mask {
  return L::greater(L::splat(INFINITY), L::abs(value));
}

template <class L>
KERNSTAMP_SOLVE_INLINE void swap_if(typename L::Mask mask, typename L::V& a, typename L::V& b) {
  const typename L::V first = a;
  a = L::select(mask, b, a);
  b = L::select(mask, first, b);
}

// Dividing by `size` brings a magnitude to between 1 and 2, and is exact. At the ends of the range
// it falls short, so that both of these stay normal numbers.
template <class L>
struct PowerOfTwo {
  using T = typename L::Scalar;
  using V = typename L::V;

  KERNSTAMP_SOLVE_INLINE explicit PowerOfTwo(V magnitude) {
    using Word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
    using Words = typename simd::Lanes<Word>::V;
    constexpr auto kExponent = static_cast<Word>(sizeof(T) == 4 ? 0xFFULL << 23 : 0x7FFULL << 52);
    constexpr auto kTwiceOne = static_cast<Word>(sizeof(T) == 4 ? 0xFEULL << 23 : 0x7FEULL << 52);
    constexpr auto kLeast = static_cast<T>(sizeof(T) == 4 ? FLT_MIN : DBL_MIN);
    const V bounded = L::min(L::max(magnitude, L::splat(kLeast)), L::splat(1 / kLeast));
    const Words exponent = simd::read<Words>(&bounded) & kExponent;
    const Words opposite = kTwiceOne - exponent;
    size = L::load(&exponent);
    reciprocal = L::load(&opposite);
  }

  V size;
  V reciprocal;
};

// This finds the first of a column's largest elements.
template <class L>
struct PivotSearch {
  KERNSTAMP_SOLVE_INLINE PivotSearch(typename L::V value, int first)
      : size(L::abs(value)), row(number<L>(first)) {}

  KERNSTAMP_SOLVE_INLINE void offer(typename L::V value, typename L::V its_row) {
    const typename L::Mask larger = L::greater(L::abs(value), size);
    size = L::select(larger, L::abs(value), size);
    row = L::select(larger, its_row, row);
  }

  typename L::V size;
  typename L::V row;
};

// Under a zero pivot there are only zeros, and as in LAPACK the factorisation goes on. Multipliers
// are true quotients: with a reciprocal, two equal rows would not always cancel to a zero pivot.
template <class L>
KERNSTAMP_SOLVE_INLINE auto divisor_of(typename L::V pivot) -> typename L::V {
  return L::select(L::equal(pivot, number<L>(0)), number<L>(1), pivot);
}

// This gives the `info` of a factor, whose diagonal elements are `step` apart. No step skips a
// product with zero, so a NaN or infinity anywhere in A reaches the diagonal.
template <class L, bool kCholesky>
KERNSTAMP_SOLVE_INLINE auto first_failure(const typename L::V* diagonal, int step, int n) ->
    typename L::V {
  typename L::V info = number<L>(0);
  KERNSTAMP_SOLVE_LOOP
  for (int k = n; k > 0; --k) {
    const typename L::V element = diagonal[(k - 1) * step];
    const typename L::V size = kCholesky ? element : L::abs(element);
    const auto sound = L::both(L::greater(size, number<L>(0)), is_finite<L>(size));
    info = L::select(sound, info, number<L>(k));
  }
  return info;
}

// This holds if a diagonal element is finite and passes the screen of singular.h. `scale` is A's
// element for Cholesky, and for LU the largest magnitude in the element's column of U.
template <class L, bool kCholesky>
KERNSTAMP_SOLVE_INLINE auto is_clear(typename L::V element, typename L::V scale) ->
    typename L::Mask {
  constexpr typename L::Scalar kSmall = small_pivot<typename L::Scalar>(kMaxKernelSize);
  return L::greater(kCholesky ? element * element : L::abs(element), scale * L::splat(kSmall));
}

// This screens all of a factor, whose rows are `pitch` apart. Only Cholesky reads `diagonal`, A's.
// `kBySum` bounds a column's largest magnitude by its sum, which stops a few more systems.
template <class L, bool kCholesky, bool kBySum = false>
KERNSTAMP_SOLVE_INLINE auto are_clear(const typename L::V* factor, int pitch, int n,
                                      const typename L::V* diagonal) -> typename L::Mask {
  typename L::Mask clear = is_clear<L, kCholesky>(*factor, kCholesky ? *diagonal : L::abs(*factor));
  KERNSTAMP_SOLVE_UNROLL
  for (int k = 1; k < n; ++k) {
    const typename L::V element = factor[k * pitch + k];
    typename L::V scale = kCholesky ? diagonal[k] : L::abs(element);
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < (kCholesky ? 0 : k); ++i) {
      const typename L::V above = L::abs(factor[i * pitch + k]);
      scale = kBySum ? above + scale : L::max(above, scale);
    }
    clear = L::both(clear, is_clear<L, kCholesky>(element, scale));
  }
  return clear;
}

// This gives the `info` of one system that the screen has stopped. `scratch` has room for n.
template <class T, bool kCholesky, class Team = OneThread>
KERNSTAMP_SOLVE_INLINE T judge_factor(Elements<T> factor, Elements<T> a, int n, T* scratch) {
  const auto step = static_cast<int>(factor.row + factor.column);
  if (const T info = first_failure<OneLane<T>, kCholesky>(factor.data, step, n); info != 0) {
    return info;
  }
  constexpr Factoring kMethod = kCholesky ? Factoring::cholesky : Factoring::lu;
  return static_cast<T>(PivotRule<T, Team>{kMethod, n, n, factor, a, scratch}.lost_pivot());
}

// All of a solved column is multiplied by this: 1, or NaN if it or its system failed. Whatever is
// not finite in a column reaches its first element, which is found last.
template <class L>
KERNSTAMP_SOLVE_INLINE auto judge_column(typename L::V first, typename L::V factor_info, int n,
                                         typename L::V& info) -> typename L::V {
  const auto factored = L::equal(factor_info, number<L>(0));
  info = L::select(factored, L::select(is_finite<L>(first), info, number<L>(n + 1)), info);
  return L::select(L::both(factored, is_finite<L>(first)), number<L>(1), L::splat(NAN));
}

// `diagonal(k)` and `swapped(k)` describe one system. The pivot that `info` names counts as zero.
template <class T, bool kCholesky, class Diagonal, class Swapped>
KERNSTAMP_SOLVE_INLINE void write_determinant(const Call& call, std::int64_t system, T info,
                                              const Diagonal& diagonal, const Swapped& swapped) {
  double logs = 0;
  double product = 1;  // a logarithm is slow, so it is taken only when this would leave the range
  T sign = 1;
  for (int k = 0; k < call.n; ++k) {
    const double element = diagonal(k) * (info == static_cast<T>(k + 1) ? 0 : 1);
    const double size = __builtin_fabs(element);
    if (size <= DBL_MAX && (!kCholesky || element > 0)) {
      sign *= static_cast<T>(element == 0 ? 0 : (element < 0) != swapped(k) ? -1 : 1);
    } else {
      sign = NAN;
    }
    if (const double next = product * size; next >= DBL_MIN && next <= DBL_MAX) {
      product = next;
    } else {
      logs += ::log(size);
    }
  }
  if (call.log_abs == nullptr) {
    const double size = logs == 0 ? product : ::exp(logs + ::log(product));
    static_cast<T*>(call.sign)[system] = sign * static_cast<T>(kCholesky ? size * size : size) + 0;
    return;
  }
  logs = (logs + ::log(product)) * (kCholesky ? 2 : 1);
  static_cast<T*>(call.log_abs)[system] = is_nan(sign) ? sign : static_cast<T>(logs);
  if (call.sign != nullptr) static_cast<T*>(call.sign)[system] = sign + 0;  // never -0
}

}  // namespace
}  // namespace kernstamp::solve::detail
