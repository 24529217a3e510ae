// One thread holds a system in its registers, and runs a solver that the generator unrolled.
#pragma once

#include "templates/solve/cuda.cuh"

namespace kernstamp::solve::detail {
namespace {

template <class Unrolled>
class InThread {
  using L = Unrolled::Lanes;

 public:
  using T = L::Scalar;
  static constexpr bool kCholesky = Unrolled::kCholesky;
  static constexpr int kN = Unrolled::kN;
  static constexpr int kCapacity = kN;
  static constexpr int kLanes = 1;
  static constexpr int kLeastBlocks = 0;  // The compiler chooses.

  // The distances are odd, so that each lane finds its element in a bank of its own.
  static constexpr Spacing kSpacing = {kN, (kN * kN) | 1, kN | 1};

  KERNSTAMP_SOLVE_INLINE InThread(const Slot<T>& slot, int /*n*/) : slot_(slot) { reload(); }

  // Reading the factors again spares the registers that would keep them while a system is judged.
  KERNSTAMP_SOLVE_INLINE void reload() {
    each_element([this](int at) { a_[at] = slot_.matrix[at]; });
  }

  // Readies solve() for factors that were given.
  KERNSTAMP_SOLVE_INLINE void adopt() {
    each_row([this](int k) {
      per_row_[k] = kCholesky ? 1 / a_[k * (kN + 1)] : static_cast<T>(slot_.pivot(k, kN));
    });
  }

  // Returns whether every pivot passes the screen. Sums need fewer registers here than maxima.
  KERNSTAMP_SOLVE_INLINE bool factor() {
    T diagonal[kN];
    each_row([&](int k) { diagonal[k] = a_[k * (kN + 1)]; });
    Unrolled::factor(a_, per_row_, kN);
    return are_clear<L, kCholesky, true>(a_, kN, kN, diagonal);
  }

  // Puts the factors and pivots in the slot.
  KERNSTAMP_SOLVE_INLINE void publish() const {
    each_element([this](int at) { slot_.matrix[at] = a_[at]; });
    if constexpr (!kCholesky) {
      each_row([this](int k) { slot_.pivots[k] = static_cast<int>(per_row_[k]) + 1; });
    }
  }

  // Solves into the slot's column: for what it holds, or for column `unit` of the identity.
  KERNSTAMP_SOLVE_INLINE void solve(int unit, T factor_info, T& info) const {
    T x[kN];
    each_row([&](int i) { x[i] = unit < 0 ? slot_.column[i] : static_cast<T>(i == unit); });
    Unrolled::substitute(a_, per_row_, x, kN);
    const T one_or_nan = judge_column<L>(x[0], factor_info, kN, info);
    each_row([&](int i) { slot_.column[i] = x[i] * one_or_nan; });
  }

 private:
  template <class Step>
  static KERNSTAMP_SOLVE_INLINE void each_row(const Step& step) {
    unrolled<kN>(step);
  }

  template <class Step>
  static KERNSTAMP_SOLVE_INLINE void each_element(const Step& step) {
#pragma unroll
    for (int at = 0; at < kN * kN; ++at) {
      if (!kCholesky || at % kN <= at / kN) step(at);
    }
  }

  Slot<T> slot_;
  T a_[kN * kN];
  T per_row_[kN];
};

}  // namespace
}  // namespace kernstamp::solve::detail
