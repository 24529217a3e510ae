// This rotates the lower triangle on both sides. The columns of `v` become the eigenvectors.
#pragma once

#include "templates/solve/jacobi.h"

namespace kernstamp::solve::detail {
namespace {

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

}  // namespace
}  // namespace kernstamp::solve::detail
