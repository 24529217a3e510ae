// A team of lanes solves one system in shared memory. A panel of 8 columns is in registers at a
// time, with a few of its rows in each lane, so code and registers do not grow with n. Columns past
// the size hold garbage, on which no true element depends. Unless it is `kExact`, the team also
// takes smaller systems, which it pads with the identity: that costs less than a run-time size.
#pragma once

#include <type_traits>

#include "templates/solve/cuda.cuh"

namespace kernstamp::solve::detail {
namespace {

constexpr int kPanel = 8;

// These neighbouring elements of a row move 16 bytes at a time.
template <class T, int kCount>
struct alignas(16) Piece {
  T at[kCount];
};

// The reciprocal of a subnormal pivot would be infinite, so it is kept in two factors.
template <class T>
struct Reciprocal {
  static KERNSTAMP_SOLVE_INLINE Reciprocal of(T pivot) {
    const T scale = OneLane<T>::abs(pivot) < T(0x1p-100) ? T(0x1p60) : T(1);
    return {1 / (pivot * scale), scale};
  }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE T times(T value) const { return value * scaled * scale; }

  T scaled;
  T scale;
};

// Both methods share this class. Cholesky keeps its factor's transpose in the upper triangle, so
// that it reads the matrix as LU does.
template <class Scalar, int kSize, bool kExact, int kTeam, bool kIsCholesky>
class Team {
 public:
  using T = Scalar;
  static constexpr bool kCholesky = kIsCholesky;
  static constexpr int kN = kExact ? kSize : 0;
  static constexpr int kLanes = kTeam;
  static constexpr int kCapacity = kSize;

  // Left to itself, the compiler spills registers to fit one more block on a multiprocessor.
  static constexpr int kLeastBlocks = sizeof(T) == 4 ? 8 : 5;

  // Rows are an odd number of chunks apart, and each team starts in banks of its own.
  static constexpr int kPitch = (kSize + kPanel - 1) / kPanel * kPanel + 16 / sizeof(T);
  static constexpr Spacing kSpacing = {
      kPitch, (kSize * kPitch + kWarp - 1) / kWarp * kWarp + kLanes, kSize};

  KERNSTAMP_SOLVE_INLINE Team(const Slot<T>& slot, int n)
      : slot_(slot), n_(n), lane_(static_cast<int>(threadIdx.x % kLanes)) {
#pragma unroll 1
    for (int j = n; j < kSize; ++j) {
      unrolled<kRows>([&](int r) {
        if (own_row(r) < kSize) element(own_row(r), j) = own_row(r) == j ? 1 : 0;
        if (own_row(r) < n) element(j, own_row(r)) = 0;
      });
    }
    if constexpr (!kExact) __syncwarp();
  }

  // The factors are in the slot already.
  KERNSTAMP_SOLVE_INLINE void publish() const {}
  KERNSTAMP_SOLVE_INLINE void reload() const {}

  // InThread, in cuda_thread.cuh, says what solve(), adopt() and factor() do.
  KERNSTAMP_SOLVE_INLINE void solve(int unit, T factor_info, T& info) const {
    T x[kRows];
    unrolled<kRows>([&](int r) {
      const bool is_given = unit < 0 && (kExact || sources_[r] < n_);
      x[r] = is_given ? slot_.column[sources_[r]] : static_cast<T>(sources_[r] == unit);
    });
    __syncwarp();
    substitute<true>(x);
    substitute<false>(x);
    const T one_or_nan = judge_column<L>(from_lane(x[0], 0), factor_info, n_, info);
    unrolled<kRows>([&](int r) {
      if (own_row(r) < n_) slot_.column[own_row(r)] = x[r] * one_or_nan;
    });
  }

 protected:
  static_assert(kLanes % kPanel == 0);
  using L = OneLane<T>;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kRows = (kCapacity + kLanes - 1) / kLanes;
  // The smallest systems spend too much on the counters of a substitution's loop.
  static constexpr int kUnrolledChunks = kLanes == kPanel ? kPanel / kChunk : 1;
  using Chunk = Piece<T, kChunk>;
  using Line = Piece<T, kPanel>;

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE T& element(int i, int j) const {
    return slot_.matrix[i * kPitch + j];
  }
  template <class Part>
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Part& part(int i, int j) const {
    return reinterpret_cast<Part&>(element(i, j));
  }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int own_row(int r) const { return lane_ + r * kLanes; }
  // A lane with no row reads the last one, and so needs no branch.
  [[nodiscard]] static KERNSTAMP_SOLVE_INLINE int readable(int row) { return min(row, kSize - 1); }
  static KERNSTAMP_SOLVE_INLINE T from_lane(T value, int lane) {
    return __shfl_sync(kAllLanes, value, lane, kLanes);
  }

  // Calls `factor(rows, j)` on each panel, with as many rows as a lane still has.
  template <int kOwn = kRows, int kFirst = 0, class Factor>
  static KERNSTAMP_SOLVE_INLINE void each_panel(const Factor& factor) {
    constexpr int kEnd = (kSize - (kOwn - 1) * kLanes + kPanel - 1) / kPanel * kPanel;
    if constexpr (kFirst < kEnd) {
#pragma unroll 1
      for (int j = kFirst; j < kEnd; j += kPanel) factor(std::integral_constant<int, kOwn>(), j);
    }
    if constexpr (kOwn > 1) each_panel<kOwn - 1, kEnd>(factor);
  }

  // Loads this lane's rows of the panel at (j, j), less the product of all left of it and above.
  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE void load_panel(int j, Line (&rows)[kOwn]) const {
    unrolled<kOwn>([&](int r) { rows[r] = part<Line>(readable(j + own_row(r)), j); });
#pragma unroll 1
    for (int k = 0; k < j; k += kChunk) {
      Chunk left[kOwn];
      unrolled<kOwn>([&](int r) { left[r] = part<Chunk>(readable(j + own_row(r)), k); });
      unrolled<kChunk>([&](int m) {
        const Line top = part<Line>(k + m, j);
        unrolled<kOwn>([&](int r) { eliminate(rows[r], 0, left[r].at[m], top); });
      });
    }
    __syncwarp();
  }

  static KERNSTAMP_SOLVE_INLINE void eliminate(Line& row, int first, T times, const Line& top) {
    unrolled<kPanel>([&](int c) {
      if (c >= first) row.at[c] = L::sub_product(row.at[c], times, top.at[c]);
    });
  }

  static KERNSTAMP_SOLVE_INLINE bool in_all_lanes(bool own) {
    const unsigned others = __ballot_sync(kAllLanes, !own) >> threadIdx.x % kWarp / kLanes * kLanes;
    return (others & kAllLanes >> (kWarp - kLanes)) == 0;
  }

  KERNSTAMP_SOLVE_INLINE void finish_factoring() {
    __syncwarp();
    unrolled<kRows>([&](int r) {
      sources_[r] = readable(own_row(r));
      const T diagonal = element(sources_[r], sources_[r]);
      // A square root is never subnormal.
      reciprocals_[r] = kCholesky ? Reciprocal<T>{1 / diagonal, 1} : Reciprocal<T>::of(diagonal);
    });
  }

  Slot<T> slot_;
  int n_;
  int lane_;
  int sources_[kRows];  // the rows of b that the pivots bring to this lane's

 private:
  // Substitutes down through the lower triangle, or up through the upper.
  template <bool kDown>
  KERNSTAMP_SOLVE_INLINE void substitute(T (&x)[kRows]) const {
    const auto solved = [&](int r) {
      return kDown && !kCholesky ? x[r] : reciprocals_[r].times(x[r]);
    };
    unrolled<kRows>([&](int pass) {
      const int owner = kDown ? pass : kRows - 1 - pass;
      const int chunks = (min(kSize - owner * kLanes, kLanes) + kChunk - 1) / kChunk;
#pragma unroll kUnrolledChunks
      for (int done = 0; done < chunks; ++done) {
        const int first = owner * kLanes + (kDown ? done : chunks - 1 - done) * kChunk;
        Chunk factors[kRows];
        unrolled<kRows>([&](int r) { factors[r] = part<Chunk>(readable(own_row(r)), first); });
        unrolled<kChunk>([&](int step) {
          const int m = kDown ? step : kChunk - 1 - step;
          const int k = first + m;
          const T known = from_lane(solved(owner), k % kLanes);
          unrolled<kRows>([&](int r) {
            const bool waits = r != owner ? (r > owner) == kDown
                               : kDown    ? own_row(r) > k
                                          : own_row(r) < k;
            if (waits && (kSize % kChunk == 0 || k < kSize))
              x[r] = L::sub_product(x[r], factors[r].at[m], known);
          });
        });
      }
    });
    unrolled<kRows>([&](int r) { x[r] = solved(r); });
  }

  Reciprocal<T> reciprocals_[kRows];
};

template <class T, int kSize, bool kExact, int kLanes>
class TeamCholesky : public Team<T, kSize, kExact, kLanes, true> {
  using Base = Team<T, kSize, kExact, kLanes, true>;
  using Line = Base::Line;
  using Base::element;
  using Base::own_row;

 public:
  using Base::Base;

  KERNSTAMP_SOLVE_INLINE void adopt() {
    for (int i = own_row(0); i < kSize; i += kLanes) {
#pragma unroll 1
      for (int j = 0; j < i; ++j) element(j, i) = element(i, j);
    }
    this->finish_factoring();
  }

  KERNSTAMP_SOLVE_INLINE bool factor() {
    const auto diagonal = [this](int r) -> T& {
      return element(this->readable(own_row(r)), this->readable(own_row(r)));
    };
    T given[Base::kRows];
    unrolled<Base::kRows>([&](int r) { given[r] = diagonal(r); });
    this->each_panel([&](auto own, int j) { factor_panel<decltype(own)::value>(j); });
    this->finish_factoring();
    bool clear = true;
    unrolled<Base::kRows>(
        [&](int r) { clear &= is_clear<typename Base::L, true>(diagonal(r), given[r]); });
    return this->in_all_lanes(clear);
  }

 private:
  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE void factor_panel(int j) const {
    Line rows[kOwn];
    this->load_panel(j, rows);
    unrolled<kPanel>([&](int c) {
      const int k = j + c;
      if (kSize % kPanel != 0 && k >= kSize) return;
      const T root = Base::L::sqrt(Base::from_lane(rows[0].at[c], c));
      const T reciprocal = 1 / root;
      unrolled<kOwn>([&](int r) {
        const int i = j + own_row(r);
        rows[r].at[c] = i == k ? root : rows[r].at[c] * reciprocal;
        if (i >= k && i < kSize) element(i, k) = element(k, i) = rows[r].at[c];
      });
      __syncwarp();
      const Line top = this->template part<Line>(k, j);
      unrolled<kOwn>([&](int r) { Base::eliminate(rows[r], c + 1, rows[r].at[c], top); });
    });
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
