// Eigenvalues and the SVD by Jacobi rotations, with one matrix in each lane of `L`. A walk loads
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

// This rotates the lower triangle on both sides. The columns of `v` become the eigenvectors.
template <class L, int kN>
class JacobiEigh : public Jacobi<L, kN, true> {
  using Base = Jacobi<L, kN, true>;
  using T = typename L::Scalar;
  using V = typename L::V;
  using Mask = typename L::Mask;

 public:
  using Base::a;
  using Base::v;

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_unsettled() const {
    unsigned lanes = 0;
    KERNSTAMP_SOLVE_UNROLL
    for (int q = 1; q < kN; ++q) {
      KERNSTAMP_SOLVE_UNROLL
      for (int p = 0; p < q; ++p) lanes |= L::lanes_in(needs_rotation(p, q));
    }
    return lanes != 0;
  }

  // p is less than q.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Rotation<L> rotation_of(int p, int q) const {
    return {a[lower(p, p)], a[q * kN + p], a[lower(q, q)], needs_rotation(p, q)};
  }

  KERNSTAMP_SOLVE_INLINE void rotate(int p, int q, const Rotation<L>& rotation, bool has_vectors) {
    const V first = a[lower(p, p)];
    const V last = a[lower(q, q)];
    // The three elements where the lines cross are overwritten, which spares this loop a branch.
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) rotation.apply(a[lower(k, p)], a[lower(k, q)]);
    a[lower(p, p)] = first - rotation.shift;
    a[lower(q, q)] = last + rotation.shift;
    a[q * kN + p] = number<L>(0);
    if (has_vectors) rotation.template apply<kN>(v + p, v + q, kN);
  }

  // This returns `info`.
  KERNSTAMP_SOLVE_INLINE V finish(bool has_vectors) {
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) {
      this->values[k] = a[lower(k, k)];
      if (has_vectors) Base::multiply(v + k, kN, Base::unit_factor(v + k, kN));
    }
    this->sort([&](Mask mask, int k) {
      if (has_vectors) Base::swap_lines(mask, v + k, v + k + 1, kN);
    });
    return this->conclude(has_vectors);
  }

 private:
  static KERNSTAMP_SOLVE_INLINE int lower(int i, int j) { return i > j ? i * kN + j : j * kN + i; }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Mask needs_rotation(int p, int q) const {
    const V beside = L::abs(a[lower(p, p)]) + L::abs(a[lower(q, q)]);
    return L::greater(L::abs(a[q * kN + p]),
                      L::add_product(L::splat(Base::kTiny), beside, L::splat(kRoundoff<T> / 2)));
  }
};

// This rotates A's columns until they are orthogonal. Then `a` becomes U, and `v` holds V'.
template <class L, int kN>
class JacobiSvd : public Jacobi<L, kN, false> {
  using Base = Jacobi<L, kN, false>;
  using T = typename L::Scalar;
  using V = typename L::V;
  using Mask = typename L::Mask;
  using Base::dot;

 public:
  using Base::a;
  using Base::v;
  using Base::values;

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_unsettled() const {
    V squares[kN];
    unsigned lanes = 0;
    KERNSTAMP_SOLVE_UNROLL
    for (int q = 0; q < kN; ++q) {
      squares[q] = dot(a + q, a + q, kN);
      KERNSTAMP_SOLVE_UNROLL
      for (int p = 0; p < q; ++p) {
        lanes |= L::lanes_in(needs_rotation(squares[p], dot(a + p, a + q, kN), squares[q]));
      }
    }
    return lanes != 0;
  }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Rotation<L> rotation_of(int p, int q) const {
    const V first = dot(a + p, a + p, kN);
    const V off = dot(a + p, a + q, kN);
    const V last = dot(a + q, a + q, kN);
    return {first, off, last, needs_rotation(first, off, last)};
  }

  KERNSTAMP_SOLVE_INLINE void rotate(int p, int q, const Rotation<L>& rotation, bool has_vectors) {
    rotation.template apply<kN>(a + p, a + q, kN);
    if (has_vectors) rotation.template apply<kN>(v + p * kN, v + q * kN, 1);
  }

  // This returns `info`.
  KERNSTAMP_SOLVE_INLINE V finish(bool has_vectors) {
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) {
      // Each column is brought near 1, so that a small one's squares do not underflow.
      V largest = L::abs(a[k]);
      KERNSTAMP_SOLVE_UNROLL
      for (int i = 1; i < kN; ++i) largest = L::max(L::abs(a[i * kN + k]), largest);
      const PowerOfTwo<L> power(largest);
      Base::multiply(a + k, kN, power.reciprocal);
      values[k] = L::sqrt(dot(a + k, a + k, kN)) * power.size;
      if (has_vectors) {
        const V factor = Base::unit_factor(v + k * kN, 1);
        Base::multiply(v + k * kN, 1, factor);
        values[k] *= factor;
      }
    }
    this->sort([&](Mask mask, int k) {
      if (!has_vectors) return;
      Base::swap_lines(mask, a + k, a + k + 1, kN);
      Base::swap_lines(mask, v + k * kN, v + (k + 1) * kN, 1);
    });
    if (has_vectors) orthonormalise();
    return this->conclude(has_vectors);
  }

 private:
  // The limit lies above the rounding error of `off`. Under it, the shorter column has only about
  // u of the longer one's length along that one.
  static KERNSTAMP_SOLVE_INLINE Mask needs_rotation(V first, V off, V last) {
    constexpr T kTolerance = kRoundoff<T> * (kN <= 4 ? 1 : T(1.5));
    return L::greater(L::abs(off),
                      L::add_product(L::splat(Base::kTiny), first + last, L::splat(kTolerance)));
  }

  // Column j loses `weight` times its product with the vector in column k, from row k down.
  KERNSTAMP_SOLVE_INLINE void reflect(int k, int j, V weight) {
    const V share = dot(a + k * kN + k, a + k * kN + j, kN, kN - k) * weight;
    KERNSTAMP_SOLVE_UNROLL
    for (int i = k; i < kN; ++i)
      a[i * kN + j] = L::sub_product(a[i * kN + j], share, a[i * kN + k]);
  }

  // U is the Q of Householder's QR. Dividing each column by its length would fail at a low rank,
  // where some columns are zeros or rounding errors.
  KERNSTAMP_SOLVE_INLINE void orthonormalise() {
    V weights[kN];
    V signs[kN];
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN - 1; ++k) {
      V& head = a[k * kN + k];
      const V square = dot(&head, &head, kN, kN - k);
      const Mask is_left = L::greater(square, L::splat(Base::kTiny));
      signs[k] =
          L::select(L::both(is_left, L::greater(head, number<L>(0))), number<L>(-1), number<L>(1));
      const V diagonal = root<L>(L::select(is_left, square, number<L>(1))) * signs[k];
      head -= diagonal;
      weights[k] = L::select(is_left, number<L>(-1) / (diagonal * head), number<L>(0));
      KERNSTAMP_SOLVE_UNROLL
      for (int j = k + 1; j < kN; ++j) reflect(k, j, weights[k]);
    }
    V& corner = a[kN * kN - 1];
    corner = L::select(L::greater(number<L>(0), corner), number<L>(-1), number<L>(1));
    KERNSTAMP_SOLVE_UNROLL
    for (int k = kN - 2; k >= 0; --k) {
      KERNSTAMP_SOLVE_UNROLL
      for (int j = k + 1; j < kN; ++j) {
        a[k * kN + j] = number<L>(0);
        reflect(k, j, weights[k]);
      }
      const V share = -a[k * kN + k] * weights[k] * signs[k];
      KERNSTAMP_SOLVE_UNROLL
      for (int i = k; i < kN; ++i) a[i * kN + k] *= share;
      a[k * kN + k] += signs[k];
    }
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
