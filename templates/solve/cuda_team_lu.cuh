// A team's LU. Its speed is that of shared memory, so a panel's rows stay in their lanes while it
// is factored, and each knows the place that it has come to.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "templates/solve/cuda_team.cuh"

namespace kernstamp::solve::detail {
namespace {

template <class T, int kSize, bool kExact, int kLanes>
class TeamLu : public Team<T, kSize, kExact, kLanes, false> {
  using Base = Team<T, kSize, kExact, kLanes, false>;
  using L = Base::L;
  using Chunk = Base::Chunk;
  using Line = Base::Line;
  using Base::element;
  using Base::kChunk;
  using Base::own_row;
  // A key is the bits of a magnitude, which order NaN too: all lanes must agree on the pivot.
  using Key = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int64_t>;
  static constexpr int kChunksBeside = (Base::kPitch - kPanel) / kChunk;
  // With few rows, moving each once for a panel takes fewer accesses than a swap for each pivot.
  static constexpr bool kMovesRowsOnce = kSize <= 2 * kPanel;

 public:
  using Base::Base;

  KERNSTAMP_SOLVE_INLINE void adopt() {
    this->finish_factoring();
#pragma unroll 1
    for (int k = this->n_ - 1; k >= 0; --k) {
      const int pivot = this->slot_.pivot(k, this->n_);
      for (int& source : this->sources_)
        source = source == k ? pivot : source == pivot ? k : source;
    }
  }

  KERNSTAMP_SOLVE_INLINE bool factor() {
    unrolled<Base::kRows>([&](int r) {
      if (own_row(r) < kSize) element(own_row(r), spare()) = static_cast<T>(own_row(r));
    });
    this->each_panel([&](auto own, int j) {
      factor_panel<decltype(own)::value>(j);
      solve_upper_rows(j);
    });
    this->finish_factoring();
    bool clear = true;
    unrolled<Base::kRows>([&](int r) {
      const int k = this->readable(own_row(r));
      this->sources_[r] = static_cast<int>(element(k, spare()));
      T scale = 0;
#pragma unroll 8
      for (int i = 0; i < min(kSize, (r + 1) * kLanes); ++i) {
        if (i <= k) scale = L::max(L::abs(element(i, k)), scale);
      }
      clear &= is_clear<L, false>(element(k, k), scale);
    });
    return this->in_all_lanes(clear);
  }

 private:
  // In this column past the matrix, each row carries its first number through the swaps. Teams
  // differ in it, so that they use different banks.
  static KERNSTAMP_SOLVE_INLINE int spare() {
    return Base::kPitch - kChunk + static_cast<int>(threadIdx.x / kLanes % kChunk);
  }

  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE void factor_panel(int j) const {
    Line rows[kOwn];
    int places[kOwn];   // a row past the size has -1
    int own_pivot = 0;  // lane c keeps that of the panel's column c
    this->load_panel(j, rows);
    unrolled<kOwn>([&](int r) { places[r] = j + own_row(r) < kSize ? j + own_row(r) : -1; });
    unrolled<kPanel>([&](int c) {
      const int k = j + c;
      if (kSize % kPanel != 0 && k >= kSize) return;
      const int found = search(rows, places, c, k);
      const int pivot = found / kLanes;
      Line top = rows[0];
      unrolled<kOwn>([&](int r) {
        if (r != 0 && places[r] == pivot) top = rows[r];
        places[r] = places[r] == pivot ? k : places[r] == k ? pivot : places[r];
      });
      unrolled<kPanel>([&](int m) {
        if (m >= c) top.at[m] = Base::from_lane(top.at[m], found);
      });
      if (own_row(0) == c) own_pivot = pivot;
      if constexpr (!kMovesRowsOnce) swap_beside_panel(j, k, pivot);
      T times[kOwn];
      unrolled<kOwn>([&](int r) { times[r] = places[r] > k ? rows[r].at[c] : 0; });
      divide(times, top.at[c]);
      unrolled<kOwn>([&](int r) {
        if (places[r] > k) rows[r].at[c] = times[r];
        Base::eliminate(rows[r], c + 1, times[r], top);
      });
    });
    unrolled<kOwn>([&](int r) {
      if (places[r] >= 0) this->template part<Line>(places[r], j) = rows[r];
    });
    if (const int k = j + own_row(0); own_row(0) < kPanel && k < kSize) {
      // Only a NaN makes a row of the padding a pivot.
      this->slot_.pivots[k] = (kExact || own_pivot < this->n_ ? own_pivot : k) + 1;
    }
    if constexpr (kMovesRowsOnce) move_beside_panel(j, places);
    __syncwarp();
  }

  // One reciprocal serves all rows. A correction makes each product as good as a quotient, and
  // exact where that is.
  template <int kOwn>
  static KERNSTAMP_SOLVE_INLINE void divide(T (&values)[kOwn], T pivot) {
    if (L::abs(pivot) > T(0x1p-100) && L::abs(pivot) < T(0x1p100)) [[likely]] {
      const T reciprocal = reciprocal_in_range(pivot);
      for (T& value : values) {
        const T guess = value * reciprocal;
        value = fma(fma(-guess, pivot, value), reciprocal, guess);
      }
    } else {
      for (T& value : values) value /= divisor_of<L>(pivot);
    }
  }

  // This leaves out the tests for extreme numbers that a division has.
  static KERNSTAMP_SOLVE_INLINE T reciprocal_in_range(T value) {
#ifdef __CUDA_ARCH__
    T guess;
    if constexpr (sizeof(T) == 4) {
      asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(guess) : "f"(value));
    } else {
      asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(guess) : "d"(value));
      guess = fma(fma(-value, guess, T(1)), guess, guess);
    }
    return fma(fma(-value, guess, T(1)), guess, guess);
#else
    return 1 / value;
#endif
  }

  // Finds the first place from k on that has the column's largest element. The result is that place
  // times the team's width, plus the lane that has it. One round of shuffles is enough if that
  // number takes the low bits of each key, unless two keys are then alike.
  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE int search(const Line (&rows)[kOwn], const int (&places)[kOwn], int c,
                                    int k) const {
    constexpr int kLow = (kSize <= 16 ? 16 : kSize <= 32 ? 32 : 64) * kLanes - 1;
    int keys[kOwn];
    int best = -1;
    unrolled<kOwn>([&](int r) {
      const auto high = static_cast<int>(key_of(rows[r].at[c]) >> (8 * sizeof(Key) - 32));
      keys[r] = places[r] >= k ? (high & ~kLow) | (places[r] * kLanes + own_row(0)) : -1;
      best = max(best, keys[r]);
    });
#pragma unroll
    for (int apart = kLanes / 2; apart > 0; apart /= 2) {
      best = max(best, __shfl_xor_sync(kAllLanes, best, apart));
    }
    bool is_close = false;
    unrolled<kOwn>([&](int r) { is_close |= keys[r] != best && (keys[r] | kLow) >= best; });
    if (__any_sync(kAllLanes, is_close)) [[unlikely]]
      return search_exactly(rows, places, c, k);
    return best & kLow;
  }

  static KERNSTAMP_SOLVE_INLINE Key key_of(T element) {
    Key bits = 0;
    memcpy(&bits, &element, sizeof bits);
    return bits & static_cast<Key>(sizeof(T) == 4 ? INT32_MAX : INT64_MAX);
  }

  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE int search_exactly(const Line (&rows)[kOwn], const int (&places)[kOwn],
                                            int c, int k) const {
    Key keys[kOwn];
    Key largest = -1;
    unrolled<kOwn>([&](int r) {
      keys[r] = places[r] >= k ? key_of(rows[r].at[c]) : -1;
      largest = max(largest, keys[r]);
    });
#pragma unroll
    for (int apart = kLanes / 2; apart > 0; apart /= 2) {
      largest = max(largest, __shfl_xor_sync(kAllLanes, largest, apart));
    }
    int first = kSize;
    unrolled<kOwn>([&](int r) { first = keys[r] == largest ? min(first, places[r]) : first; });
    first = first * kLanes + own_row(0);
#pragma unroll
    for (int apart = kLanes / 2; apart > 0; apart /= 2) {
      first = min(first, __shfl_xor_sync(kAllLanes, first, apart));
    }
    return first;
  }

  static KERNSTAMP_SOLVE_INLINE int column_beside(int j, int chunk) {
    return chunk * kChunk + (chunk * kChunk >= j ? kPanel : 0);
  }

  // A lane has the same columns at each step, so steps need no barrier for this.
  KERNSTAMP_SOLVE_INLINE void swap_beside_panel(int j, int k, int pivot) const {
    unrolled<(kChunksBeside + kLanes - 1) / kLanes>([&](int r) {
      if (own_row(r) >= kChunksBeside) return;
      const int column = column_beside(j, own_row(r));
      const Chunk upper = this->template part<Chunk>(k, column);
      const Chunk lower = this->template part<Chunk>(pivot, column);
      this->template part<Chunk>(k, column) = lower;
      this->template part<Chunk>(pivot, column) = upper;
    });
  }

  template <int kOwn>
  KERNSTAMP_SOLVE_INLINE void move_beside_panel(int j, const int (&places)[kOwn]) const {
    const auto move = [&](auto part, int column) {
      using Part = decltype(part);
      Part moved[kOwn];
      unrolled<kOwn>([&](int r) {
        moved[r] = this->template part<Part>(Base::readable(j + own_row(r)), column);
      });
      __syncwarp();
      unrolled<kOwn>([&](int r) {
        if (places[r] >= 0) this->template part<Part>(places[r], column) = moved[r];
      });
    };
    unrolled<kChunksBeside - 1>([&](int chunk) {
      if (column_beside(j, chunk) < kSize) move(Chunk(), column_beside(j, chunk));
    });
    move(T(), spare());
  }

  // Solves for the panel's rows of U to its right, with a column in each lane.
  KERNSTAMP_SOLVE_INLINE void solve_upper_rows(int j) const {
#pragma unroll 1
    for (int column = j + kPanel + own_row(0); column < kSize; column += kLanes) {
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
