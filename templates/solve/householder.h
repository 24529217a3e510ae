// Least squares by Householder's QR, with one system in each lane of `L`. The rows come a block at
// a time, and are absorbed into the triangle R, so any number of them needs the same registers.
// Between blocks, the first n elements of Q'b wait in x.
#pragma once

#include "templates/solve/steps.h"

namespace kernstamp::solve::detail {
namespace {

// A square system is one block, so x may be b itself.
constexpr int kBlockRows = 8;

template <class L, int kSize>
class Householder {
 public:
  using Lanes = L;
  using T = typename L::Scalar;
  using V = typename L::V;
  static constexpr int kN = kSize;
  static_assert(kN <= kBlockRows && kPieceRows % kBlockRows == 0);

  // A reflection's sums reach twice a column's norm, so A and b are made smaller by that bound.
  KERNSTAMP_SOLVE_INLINE explicit Householder(int equations) {
    static_assert(kPieceRows <= 256);
    const int divisor = equations <= 4 ? 4 : equations <= 16 ? 8 : equations <= 64 ? 16 : 32;
    headroom_ = L::splat(T(1) / static_cast<T>(divisor));
    KERNSTAMP_SOLVE_UNROLL
    for (V& element : r) element = number<L>(0);
  }

  // Afterwards `block` holds the vectors of the reflections, each of which has a 1 in R's row.
  KERNSTAMP_SOLVE_INLINE void absorb() {
    KERNSTAMP_SOLVE_UNROLL
    for (V& element : block) element *= headroom_;
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) {
      make_reflection(k);
      KERNSTAMP_SOLVE_UNROLL
      for (int j = k + 1; j < kN; ++j) reflect(k, r[k * kN + j], block + j, kN);
    }
  }

  // This does to a column what absorb() last did to A. `b` has the block's rows.
  KERNSTAMP_SOLVE_INLINE void reflect_column(V* x, V* b) const {
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) b[i] *= headroom_;
    KERNSTAMP_SOLVE_UNROLL
    for (int k = 0; k < kN; ++k) reflect(k, x[k], b, 1);
  }

  KERNSTAMP_SOLVE_INLINE void substitute(V* x, V factor_info, V& info) const {
    KERNSTAMP_SOLVE_UNROLL
    for (int i = kN - 1; i >= 0; --i) {
      KERNSTAMP_SOLVE_UNROLL
      for (int k = kN - 1; k > i; --k) x[i] = L::sub_product(x[i], r[i * kN + k], x[k]);
      x[i] /= r[i * kN + i];
    }
    const V one_or_nan = judge_column<L>(x[0], factor_info, kN, info);
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kN; ++i) x[i] *= one_or_nan;
  }

  // This returns the `info` of R.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE V judge(int equations) const {
    const unsigned clear = L::lanes_in(are_clear<L, false>(r, kN, kN, nullptr));
    if (clear == (1U << L::kWidth) - 1) [[likely]]
      return number<L>(0);
    // Were its own address taken, R could not be kept in registers.
    V copy[kN * kN];
    KERNSTAMP_SOLVE_UNROLL
    for (int at = 0; at < kN * kN; ++at) copy[at] = r[at];
    T info[L::kWidth];
    KERNSTAMP_SOLVE_LOOP
    for (int i = 0; i < L::kWidth; ++i) {
      const Elements<T> own{reinterpret_cast<const T*>(copy) + i, kN * L::kWidth, L::kWidth};
      info[i] = first_failure<OneLane<T>, false>(own.data, (kN + 1) * L::kWidth, kN);
      if (info[i] != 0 || (clear >> i & 1) != 0) continue;
      T scratch[kN];
      const PivotRule<T> rule{Factoring::qr, kN, equations, own, own, scratch};
      info[i] = static_cast<T>(rule.lost_pivot());
    }
    return L::load(info);
  }

  V r[kN * kN];
  V block[kBlockRows * kN];

 private:
  // The column is brought near 1, so that its squares stay in range.
  KERNSTAMP_SOLVE_INLINE void make_reflection(int k) {
    V* const column = block + k;
    V largest = L::abs(r[k * kN + k]);
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) largest = L::max(L::abs(column[i * kN]), largest);
    const PowerOfTwo<L> power(largest);
    const V head = r[k * kN + k] * power.reciprocal;
    V square = number<L>(0);
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      column[i * kN] *= power.reciprocal;
      square = L::add_product(square, column[i * kN], column[i * kN]);
    }
    const V norm = L::sqrt(L::add_product(square, head, head));
    const V diagonal = L::select(L::greater(head, number<L>(0)), -norm, norm);
    r[k * kN + k] = diagonal * power.size;
    weights_[k] = (diagonal - head) / divisor_of<L>(diagonal);
    const V reciprocal = number<L>(1) / divisor_of<L>(head - diagonal);
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) column[i * kN] *= reciprocal;
  }

  KERNSTAMP_SOLVE_INLINE void reflect(int k, V& head, V* rest, int step) const {
    V sum = block[k] * rest[0];
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 1; i < kBlockRows; ++i)
      sum = L::add_product(sum, block[i * kN + k], rest[i * step]);
    const V share = (sum + head) * weights_[k];
    head -= share;
    KERNSTAMP_SOLVE_UNROLL
    for (int i = 0; i < kBlockRows; ++i) {
      rest[i * step] = L::sub_product(rest[i * step], share, block[i * kN + k]);
    }
  }

  V weights_[kN];
  V headroom_;
};

}  // namespace
}  // namespace kernstamp::solve::detail
