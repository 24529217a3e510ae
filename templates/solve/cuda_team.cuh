// A team of lanes solves one system in shared memory. A panel of 8 columns is in registers at a
// time, with one or two of its rows in each lane, so code and registers do not grow with n. Columns
// past n hold garbage, on which no true element depends. `kSize` is 0 for any size.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "templates/solve/cuda.cuh"

namespace kernstamp::solve::detail {
namespace {

constexpr int kPanel = 8;

template <int kCount, class Step>
KERNSTAMP_SOLVE_INLINE void unrolled(const Step& step) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) step(i);
}

// These neighbouring elements of a row move 16 bytes at a time.
template <class T, int kCount>
struct alignas(16) Piece {
  T at[kCount];
};

// Both methods share this class. Cholesky keeps its factor's transpose in the upper triangle, so
// that it reads the matrix as LU does.
template <class Scalar, int kSize, int kTeam, bool kIsCholesky>
class Team {
 public:
  using T = Scalar;
  static constexpr bool kCholesky = kIsCholesky;
  static constexpr int kN = kSize;
  static constexpr int kLanes = kTeam;
  static constexpr int kCapacity = kSize != 0 ? kSize : 2 * kLanes;

  // Rows are an odd number of chunks apart, and each team starts in banks of its own.
  KERNSTAMP_HOST_DEVICE static constexpr Spacing spacing(int n) {
    const int row = (n + kPanel - 1) / kPanel * kPanel + kChunk;
    return {row, (n * row + kWarp - 1) / kWarp * kWarp + kLanes, n};
  }

  KERNSTAMP_SOLVE_INLINE Team(const Slot<T>& slot, int n)
      : slot_(slot), n_(n), lane_(static_cast<int>(threadIdx.x % kLanes)) {}

  // The factors are in the slot already.
  KERNSTAMP_SOLVE_INLINE void publish() const {}
  KERNSTAMP_SOLVE_INLINE void reload() const {}

  // InThread, in cuda_thread.cuh, says what solve(), adopt() and factor() do.
  KERNSTAMP_SOLVE_INLINE void solve(int unit, T factor_info, T& info) const {
    T x[kRows];
    unrolled<kRows>([&](int r) {
      x[r] = unit < 0 ? slot_.column[sources_[r]] : static_cast<T>(sources_[r] == unit);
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
  using L = OneLane<T>;
  static constexpr int kChunk = 16 / sizeof(T);
  static constexpr int kRows = (kCapacity + kLanes - 1) / kLanes;
  using Chunk = Piece<T, kChunk>;
  using Line = Piece<T, kPanel>;

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE T& element(int i, int j) const {
    return slot_.matrix[i * spacing(n_).row + j];
  }
  template <class Part>
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Part& part(int i, int j) const {
    return reinterpret_cast<Part&>(element(i, j));
  }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int own_row(int r) const { return lane_ + r * kLanes; }
  // A lane with no row reads the last one, and so needs no branch.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int readable(int row) const { return min(row, n_ - 1); }
  static KERNSTAMP_SOLVE_INLINE T from_lane(T value, int lane) {
    return __shfl_sync(kAllLanes, value, lane, kLanes);
  }

  // Calls `factor(rows, j)` on each panel, with as many rows as a lane still has.
  template <class Factor>
  KERNSTAMP_SOLVE_INLINE void each_panel(const Factor& factor) const {
    int j = 0;
    if constexpr (kRows == 2) {
#pragma unroll 1
      for (; j + kLanes < n_; j += kPanel) factor(std::integral_constant<int, 2>(), j);
    }
#pragma unroll 1
    for (; j < n_; j += kPanel) factor(std::integral_constant<int, 1>(), j);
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
      // The reciprocal of a subnormal pivot would be infinite. A square root is never that small.
      scales_[r] = !kCholesky && L::abs(diagonal) < T(0x1p-100) ? T(0x1p60) : T(1);
      reciprocals_[r] = 1 / (diagonal * scales_[r]);
    });
    if constexpr (!kCholesky) {
#pragma unroll 4
      for (int k = n_ - 1; k >= 0; --k) {
        const int pivot = slot_.pivot(k, n_);
        for (int& source : sources_) source = source == k ? pivot : source == pivot ? k : source;
      }
    }
  }

  Slot<T> slot_;
  int n_;
  int lane_;

 private:
  // Substitutes down through the lower triangle, or up through the upper.
  template <bool kDown>
  KERNSTAMP_SOLVE_INLINE void substitute(T (&x)[kRows]) const {
    const auto solved = [&](int r) {
      return kDown && !kCholesky ? x[r] : x[r] * reciprocals_[r] * (kCholesky ? T(1) : scales_[r]);
    };
    unrolled<kRows>([&](int pass) {
      const int owner = kDown ? pass : kRows - 1 - pass;
      const int chunks = (min(n_ - owner * kLanes, kLanes) + kChunk - 1) / kChunk;
#pragma unroll 1
      for (int done = 0; done < chunks; ++done) {
        const int first = owner * kLanes + (kDown ? done : chunks - 1 - done) * kChunk;
        Chunk factors[kRows];
        unrolled<kRows>([&](int r) { factors[r] = part<Chunk>(readable(own_row(r)), first); });
        unrolled<kChunk>([&](int step) {
          const int m = kDown ? step : kChunk - 1 - step;
          const int k = first + m;
          const T known = from_lane(solved(owner), k % kLanes);
          unrolled<kRows>([&](int r) {
            const bool waits = kDown ? r >= owner && own_row(r) > k : r <= owner && own_row(r) < k;
            if (waits && is_row(k)) x[r] = L::sub_product(x[r], factors[r].at[m], known);
          });
        });
      }
    });
    unrolled<kRows>([&](int r) { x[r] = solved(r); });
  }

  // k lies within a chunk that has some row.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_row(int k) const {
    return (kSize != 0 && kSize % kChunk == 0) || k < n_;
  }

  int sources_[kRows];  // the rows of b that the pivots bring to this lane's
  T reciprocals_[kRows];
  T scales_[kRows];
};

template <class T, int kSize, int kLanes>
class TeamCholesky : public Team<T, kSize, kLanes, true> {
  using Base = Team<T, kSize, kLanes, true>;
  using Line = Base::Line;
  using Base::element;
  using Base::n_;
  using Base::own_row;

 public:
  using Base::Base;

  KERNSTAMP_SOLVE_INLINE void adopt() {
    for (int i = own_row(0); i < n_; i += kLanes) {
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
      if ((kSize == 0 || kSize % kPanel != 0) && k >= n_) return;
      const T root = Base::L::sqrt(Base::from_lane(rows[0].at[c], c));
      const T reciprocal = 1 / root;
      unrolled<kOwn>([&](int r) {
        const int i = j + own_row(r);
        rows[r].at[c] = i == k ? root : rows[r].at[c] * reciprocal;
        if (i >= k && i < n_) element(i, k) = element(k, i) = rows[r].at[c];
      });
      __syncwarp();
      const Line top = this->template part<Line>(k, j);
      unrolled<kOwn>([&](int r) { Base::eliminate(rows[r], c + 1, rows[r].at[c], top); });
    });
  }
};

template <class T, int kSize, int kLanes>
class TeamLu : public Team<T, kSize, kLanes, false> {
  using Base = Team<T, kSize, kLanes, false>;
  using L = Base::L;
  using Chunk = Base::Chunk;
  using Line = Base::Line;
  using Base::element;
  using Base::kChunk;
  using Base::n_;
  using Base::own_row;
  // A key is the bits of a magnitude, which order NaN too: all lanes must agree on the pivot.
  using Key = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;

 public:
  using Base::Base;

  KERNSTAMP_SOLVE_INLINE void adopt() { this->finish_factoring(); }

  KERNSTAMP_SOLVE_INLINE bool factor() {
    this->each_panel([&](auto own, int j) {
      factor_panel<decltype(own)::value>(j);
      solve_upper_rows(j);
    });
    this->finish_factoring();
    bool clear = true;
    unrolled<Base::kRows>([&](int r) {
      const int k = this->readable(own_row(r));
      T scale = 0;
#pragma unroll 8
      for (int i = 0; i < min(n_, (r + 1) * kLanes); ++i) {
        if (i <= k) scale = L::max(L::abs(element(i, k)), scale);
      }
      clear &= is_clear<L, false>(element(k, k), scale);
    });
    return this->in_all_lanes(clear);
  }

 private:
  // Within the panel no row moves between lanes: each knows the place that it has come to.
  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE void factor_panel(int j) const {
    Line rows[kOwn];
    int places[kOwn];
    this->load_panel(j, rows);
    unrolled<kOwn>([&](int r) { places[r] = j + own_row(r) < n_ ? j + own_row(r) : -1; });
    unrolled<kPanel>([&](int c) {
      const int k = j + c;
      if ((kSize == 0 || kSize % kPanel != 0) && k >= n_) return;
      const int pivot = search(rows, places, c, k);
      unrolled<kOwn>([&](int r) {
        if (places[r] == pivot) this->template part<Line>(k, j) = rows[r];
        places[r] = places[r] == pivot ? k : places[r] == k ? pivot : places[r];
      });
      if (own_row(0) == 0) this->slot_.pivots[k] = pivot + 1;
      swap_beside_panel(j, k, pivot);
      __syncwarp();
      const Line top = this->template part<Line>(k, j);
      unrolled<kOwn>([&](int r) {
        if (places[r] <= k) return;
        rows[r].at[c] /= divisor_of<L>(top.at[c]);
        Base::eliminate(rows[r], c + 1, rows[r].at[c], top);
      });
    });
    unrolled<kOwn>([&](int r) {
      if (places[r] >= j + kPanel) this->template part<Line>(places[r], j) = rows[r];
    });
    __syncwarp();
  }

  // Returns the first place from k on that has the column's largest element.
  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE int search(const Line (&rows)[kOwn], const int (&places)[kOwn], int c,
                                    int k) const {
    Key keys[kOwn];
    Key largest = -1;
    unrolled<kOwn>([&](int r) {
      memcpy(&keys[r], &rows[r].at[c], sizeof(Key));
      keys[r] = places[r] >= k ? keys[r] & (sizeof(T) == 4 ? INT32_MAX : INT64_MAX) : -1;
      largest = max(largest, keys[r]);
    });
#pragma unroll
    for (int apart = kLanes / 2; apart > 0; apart /= 2) {
      largest = max(largest, __shfl_xor_sync(kAllLanes, largest, apart));
    }
    int first = n_;
    unrolled<kOwn>([&](int r) { first = keys[r] == largest ? min(first, places[r]) : first; });
#pragma unroll
    for (int apart = kLanes / 2; apart > 0; apart /= 2) {
      first = min(first, __shfl_xor_sync(kAllLanes, first, apart));
    }
    return first;
  }

  // A lane has the same columns at each step, so steps need no barrier for this.
  KERNSTAMP_SOLVE_INLINE void swap_beside_panel(int j, int k, int pivot) const {
    static_assert(Base::kCapacity <= kLanes * kChunk);
    const int column = own_row(0) * kChunk;
    if (column >= n_ || (column >= j && column < j + kPanel)) return;
    const Chunk upper = this->template part<Chunk>(k, column);
    const Chunk lower = this->template part<Chunk>(pivot, column);
    this->template part<Chunk>(k, column) = lower;
    this->template part<Chunk>(pivot, column) = upper;
  }

  // Solves for the panel's rows of U to its right, with a column in each lane.
  KERNSTAMP_SOLVE_INLINE void solve_upper_rows(int j) const {
#pragma unroll 1
    for (int column = j + kPanel + own_row(0); column < n_; column += kLanes) {
      T u[kPanel];
      unrolled<kPanel>([&](int i) { u[i] = element(j + i, column); });
#pragma unroll 1
      for (int k = 0; k < j; k += kChunk) {
        T above[kChunk];
        unrolled<kChunk>([&](int m) { above[m] = element(k + m, column); });
        unrolled<kPanel>([&](int i) {
          const Chunk left = this->template part<Chunk>(j + i, k);
          unrolled<kChunk>([&](int m) { u[i] = L::sub_product(u[i], left.at[m], above[m]); });
        });
      }
      unrolled<kPanel>([&](int i) {
        const Line left = this->template part<Line>(j + i, j);
        unrolled<kPanel>(
            [&](int m) { u[i] = m < i ? L::sub_product(u[i], left.at[m], u[m]) : u[i]; });
        element(j + i, column) = u[i];
      });
    }
    __syncwarp();
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
