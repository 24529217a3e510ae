// This rotates A's columns until they are orthogonal. Then `a` becomes U, and `v` holds V'.
#pragma once

#include "templates/solve/jacobi.h"

namespace kernstamp::solve::detail {
namespace {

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
