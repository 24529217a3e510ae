// This walks a batch on the CPU, a group of systems at a time, one in each lane. `Solver` is
// unrolled by the generator or comes from cpu_tiled.h. Beside its factor it keeps a vector for each
// row: the pivot for LU, and for Cholesky the reciprocal of the diagonal.
#pragma once

#include <cstdint>

#include "kernstamp/detail/solve/call.h"
#include "templates/solve/cpu_transfer.h"
#include "templates/solve/steps.h"

namespace kernstamp::solve::detail {
namespace {

template <class Solver, class Tuning>
class LaneGroup {
  using L = typename Solver::Lanes;
  using T = typename L::Scalar;
  using V = typename L::V;
  static constexpr bool kCholesky = Solver::kCholesky;
  static constexpr bool kPadded = requires { Solver::padded(1); };
  // Padding makes the pitch at least the number of rows.
  static constexpr int kRows = Solver::pitch(Solver::kN != 0 ? Solver::kN : kMaxKernelSize);
  // The any-size kernel has both kinds of storage, and picks one for each call.
  static constexpr int kOnStack = Tuning::kLargestOnStack;
  static_assert(kOnStack >= kLargestWithoutScratch);
  static constexpr bool kMayBeLarge = Solver::kN == 0 || Solver::kN > kOnStack;
  static constexpr int kStackRows = Solver::kN == 0 ? Solver::pitch(kOnStack)
                                    : kMayBeLarge   ? 1
                                                    : kRows;
  static_assert(kRows * kRows * sizeof(V) <= kScratchBytes && alignof(V) <= kScratchAlignment);

 public:
  static void run_batch(const Call& call) {
    const int left = static_cast<int>(call.batch % L::kWidth);
    const std::int64_t whole = call.batch - left;
    if (whole != 0 && !run_plain(call, whole)) run_groups(call, 0, whole, L::kWidth);
    if (left != 0) run_groups(call, whole, call.batch, left);
  }

 private:
  [[gnu::noinline]] static void run_groups(const Call& call, std::int64_t first, std::int64_t end,
                                           int systems) {
    LaneGroup group(call, call.a, systems);
    V factor_info = number<L>(0);
    for (bool has_factor = false; first < end; first += systems, has_factor = call.shares_factor) {
      if (!has_factor) [[likely]]
        factor_info = group.load_and_factor(first, call.a.row == 1);
      group.solve(first, factor_info);
    }
  }

  // The smallest systems would spend a third of their time on addresses. So the fused solve of one
  // column with no gaps is compiled once more, with its strides as constants. This returns whether
  // that applies.
  static bool run_plain(const Call& call, std::int64_t end) {
    constexpr int kN = Solver::kN;
    if constexpr (kPadded || L::kWidth == 1 || kN > Tuning::kLargestPlain) {
      return false;
    } else {
      const auto is_column = [](const Strided& given) {
        return given.system == kN && given.row == 1;
      };
      if (call.factored || call.rhs != 1 || call.b.data == nullptr || !is_column(call.b) ||
          !is_column(call.x) || call.a.system != kN * kN || !has_no_gaps(call.a)) {
        return false;
      }
      Call plain{};
      plain.rhs = 1;
      plain.a = {call.a.data, kN * kN, kN, 1};
      plain.b = {call.b.data, kN, 1, 1};
      plain.x = {call.x.data, kN, 1, 1};
      plain.info = call.info;
      LaneGroup group(plain, call.a, L::kWidth);
      const bool by_columns = call.a.row == 1;
      for (std::int64_t first = 0; first < end; first += L::kWidth) {
        group.solve(first, group.load_and_factor(first, by_columns));
      }
      return true;
    }
  }

  static KERNSTAMP_SOLVE_INLINE bool has_no_gaps(const Strided& matrices) {
    return matrices.row * matrices.column == Solver::kN;  // one of them is 1
  }

  KERNSTAMP_SOLVE_INLINE LaneGroup(const Call& call, const Strided& given, int systems)
      : call_(call),
        given_(given),
        systems_(systems),
        from_a_(call.a, systems),
        to_factors_(call.factors, systems),
        from_b_(call.b, systems),
        to_x_(call.x, systems) {
    // Left as it is, padding could hold subnormal numbers, which are slow.
    if constexpr (kPadded) {
      for (int i = 0; i < Solver::padded(n()) * pitch(); ++i) a()[i] = number<L>(0);
    }
  }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int n() const { return Solver::kN ? Solver::kN : call_.n; }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int pitch() const { return Solver::pitch(n()); }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE V* a() {
    return kMayBeLarge && n() > kOnStack ? static_cast<V*>(call_.scratch) : on_stack_;
  }

  // This returns `info`.
  KERNSTAMP_SOLVE_INLINE V load_and_factor(std::int64_t first, bool by_columns) {
    if (!kPadded && has_no_gaps(call_.a)) {
      from_a_.load_line(from_a_.at(first), 1, n() * n(), a(), 1);
      if (by_columns) transpose();
    } else {
      from_a_.load_matrix(first, n(), kCholesky, a(), pitch());
    }
    const V factor_info = call_.factored ? adopt_factors(first) : factor(first);
    if (call_.factors.data != nullptr) write_factors(first);
    if (has_determinant(call_)) write_determinants(first, factor_info);
    return factor_info;
  }

  KERNSTAMP_SOLVE_INLINE void solve(std::int64_t first, V factor_info) {
    V info = factor_info;
#pragma GCC unroll 1
    for (int column = 0; column < call_.rhs; ++column) {
      if (column % kColumnsPerPoll == kColumnsPerPoll - 1 && call_.interrupted()) return;
      V x[kRows];
      x[0] = number<L>(0);  // The compiler cannot tell that n is at least 1.
      if (call_.b.data != nullptr) {
        from_b_.load_line(from_b_.at(first, column), call_.b.row, n(), x, 1);
      } else {
        const V unit = L::generate([&](int i) {
          return static_cast<T>(column +
                                (first + (i < systems_ ? i : systems_ - 1)) * call_.b.system);
        });
        for (int i = 0; i < n(); ++i) {
          x[i] = L::select(L::equal(unit, number<L>(i)), number<L>(1), number<L>(0));
        }
      }
      Solver::substitute(a(), per_row_, x, n());
      const V verdict = judge_column<L>(x[0], factor_info, n(), info);
      for (int i = 0; i < n(); ++i) x[i] *= verdict;
      to_x_.store_line(to_x_.at(first, column), call_.x.row, n(), x, 1);
    }
    write_info<L>(call_.info + first, systems_, info);
  }

  KERNSTAMP_SOLVE_INLINE void transpose() {
    for (int i = 0; i < n(); ++i) {
      for (int j = 0; j < i; ++j) {
        const V lower = a()[i * n() + j];
        a()[i * n() + j] = a()[j * n() + i];
        a()[j * n() + i] = lower;
      }
    }
  }

  // This returns `info`.
  KERNSTAMP_SOLVE_INLINE V factor(std::int64_t first) {
    V diagonal[kCholesky ? kRows : 1];
    for (int k = 0; kCholesky && k < n(); ++k) diagonal[k] = a()[k * (pitch() + 1)];
    const std::uintptr_t group_bytes = n() * n() * sizeof(V);
    const bool dense = call_.a.system == n() * n();
    const std::uintptr_t ahead = !dense ? 0 : kPadded ? group_bytes : Tuning::kLeadBytes;
    Prefetch prefetch{reinterpret_cast<std::uintptr_t>(from_a_.at(first)) + ahead,
                      dense ? Prefetch::kLineBytes : 0U};
    if constexpr (kPadded) {
      Solver::factor(a(), per_row_, n(), prefetch);
    } else {
      prefetch.some<(kRows * kRows * sizeof(V) - 1) / Prefetch::kLineBytes + 1>();
      Solver::factor(a(), per_row_, n());
    }
    const unsigned clear = L::lanes_in(are_clear<L, kCholesky>(a(), pitch(), n(), diagonal));
    if (clear == (1U << L::kWidth) - 1) [[likely]]
      return number<L>(0);
    if constexpr (kPadded) {
      return judge(a(), given_, first, systems_, n(), clear);
    } else {
      // Were its own address taken, the group could not be kept in registers.
      V copy[kRows * kRows];
      for (int i = 0; i < kRows * kRows; ++i) copy[i] = a()[i];
      return judge(copy, given_, first, systems_, n(), clear);
    }
  }

  // A lane past the end of the batch must agree with the last system, which it repeats.
  [[gnu::noinline, gnu::cold]] static V judge(const V* factors, const Strided& given,
                                              std::int64_t first, int systems, int n,
                                              unsigned clear) {
    T info[L::kWidth];
    std::int64_t lanes[L::kWidth];
#pragma GCC unroll 1
    for (int i = 0; i < L::kWidth; ++i) {
      lanes[i] = i < systems ? i : systems - 1;
      info[i] = 0;
      if (i >= systems || (clear >> i & 1) != 0) continue;
      const Elements<T> own{reinterpret_cast<const T*>(factors) + i,
                            std::int64_t{Solver::pitch(n)} * L::kWidth, L::kWidth};
      T scratch[kRows];
      info[i] = judge_factor<T, kCholesky>(own, elements_of<T>(given, first + i), n, scratch);
    }
    return L::gather(info, lanes);
  }

  [[gnu::noinline]] V adopt_factors(std::int64_t first) {
    V info = first_failure<L, kCholesky>(a(), pitch() + 1, n());
#pragma GCC unroll 1
    for (int k = n() - 1; k >= 0; --k) {
      if constexpr (kCholesky) {
        per_row_[k] = number<L>(1) / a()[k * (pitch() + 1)];
      } else {
        T given[L::kWidth];
        std::int64_t lanes[L::kWidth];
        for (int i = 0; i < L::kWidth; ++i) {
          given[i] =
              static_cast<T>(call_.pivots[(first + (i < systems_ ? i : systems_ - 1)) * n() + k]);
          lanes[i] = i;
        }
        const V pivot = L::gather(given, lanes);
        const auto valid =
            L::both(L::greater(pivot, number<L>(k)), L::greater(number<L>(n() + 1), pivot));
        per_row_[k] = L::select(valid, pivot - number<L>(1), number<L>(k));
        info = L::select(valid, info, number<L>(-k - 1));
      }
    }
    return info;
  }

  [[gnu::noinline]] void write_factors(std::int64_t first) {
    to_factors_.store_matrix(first, n(), kCholesky, a(), pitch());
    for (int i = 0; !kCholesky && i < systems_; ++i) {
      for (int k = 0; k < call_.n; ++k) {
        call_.pivots[(first + i) * n() + k] = static_cast<int>(L::lane(per_row_[k], i)) + 1;
      }
    }
  }

  [[gnu::noinline]] void write_determinants(std::int64_t first, V info) {
#pragma GCC unroll 1
    for (int i = 0; i < systems_; ++i) {
      write_determinant<T, kCholesky>(
          call_, first + i, L::lane(info, i),
          [&](int k) { return L::lane(a()[k * (pitch() + 1)], i); },
          [&](int k) { return !kCholesky && L::lane(per_row_[k], i) != static_cast<T>(k); });
    }
  }

  const Call call_;
  const Strided& given_;  // A's true layout, which a plain call's may have transposed
  const int systems_;
  const Transfer<L> from_a_, to_factors_, from_b_, to_x_;
  V per_row_[kRows];
  V on_stack_[kStackRows * kStackRows];
};

template <class Solver, class Tuning>
constexpr CpuEntry kCpuEntry = {LaneGroup<Solver, Tuning>::run_batch};

}  // namespace
}  // namespace kernstamp::solve::detail
