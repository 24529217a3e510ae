// This moves a group of systems between the caller's layout and vectors that have one in each lane.
#pragma once

#include <cstdint>

#include "kernstamp/detail/solve/call.h"

namespace kernstamp::solve::detail {
namespace {

// A kernel checks for an interrupt after so many columns of b.
[[maybe_unused]] constexpr int kColumnsPerPoll = 4096;

// This asks for the matrices of a later group a few lines at a time, between pieces of arithmetic.
// The hardware's own prefetching stops while a group is being solved.
struct Prefetch {
  static constexpr int kLineBytes = 64;

  std::uintptr_t next;
  std::uintptr_t step;  // 0 where matrices lie far apart

  template <int kLines>
  KERNSTAMP_SOLVE_INLINE void some() {
#pragma GCC unroll 32
    for (int line = 0; line < kLines; ++line, next += step) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr): no pointer may be so far past the array
      __builtin_prefetch(reinterpret_cast<const void*>(next), 0, 2);
    }
  }
};

// This reaches one argument's memory. Lanes past the end of the batch repeat its last system, so
// that they read nothing out of bounds, and write only what that system's own lane does.
template <class L>
class Transfer {
  using T = typename L::Scalar;
  using V = typename L::V;

 public:
  KERNSTAMP_SOLVE_INLINE Transfer(const Strided& strided, int systems) : strided_(strided) {
    for (int i = 0; i < L::kWidth; ++i)
      lanes_[i] = (i < systems ? i : systems - 1) * strided.system;
  }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE T* at(std::int64_t system, std::int64_t column = 0) const {
    return static_cast<T*>(strided_.data) + system * strided_.system + column * strided_.column;
  }

  // The `count` elements are `step` apart, and the vectors `pitch` apart.
  KERNSTAMP_SOLVE_INLINE void load_line(const T* from, std::int64_t step, int count, V* to,
                                        int pitch) const {
    if (step == 1 && count >= L::kChunk) [[likely]] {
      for (int next = 0; next < count; next += L::kChunk) {
        const std::int64_t first = chunk_start(next, count);
        L::load_chunk(from + first, lanes_, to + first * pitch, pitch);
      }
    } else {
#pragma GCC unroll 1
      for (std::int64_t i = 0; i < count; ++i) to[i * pitch] = L::gather(from + i * step, lanes_);
    }
  }

  KERNSTAMP_SOLVE_INLINE void store_line(T* to, std::int64_t step, int count, const V* from,
                                         int pitch) const {
    if (step == 1 && count >= L::kChunk) [[likely]] {
      for (int next = 0; next < count; next += L::kChunk) {
        const std::int64_t first = chunk_start(next, count);
        L::store_chunk(to + first, lanes_, from + first * pitch, pitch);
      }
    } else {
#pragma GCC unroll 1
      for (std::int64_t i = 0; i < count; ++i) {
        const V elements = from[i * pitch];
        for (int lane = 0; lane < L::kWidth; ++lane) {
          to[i * step + lanes_[lane]] = L::lane(elements, lane);
        }
      }
    }
  }

  // The rows of `to` are `pitch` apart. With `lower`, some of the upper triangle may be read as
  // well.
  [[gnu::noinline]] void load_matrix(std::int64_t system, int n, bool lower, V* to,
                                     int pitch) const {
    const T* from = at(system);
    for (int i = 0; i < n; ++i) {
      const int block = i / L::kChunk * L::kChunk;
      if (strided_.column == 1) {
        const int count = lower && block + L::kChunk < n ? block + L::kChunk : n;
        load_line(from + i * strided_.row, 1, count, to + i * pitch, 1);
      } else {
        const int first = lower ? block : 0;
        load_line(from + i * strided_.column + first * strided_.row, strided_.row, n - first,
                  to + first * pitch + i, pitch);
      }
    }
  }

  [[gnu::noinline]] void store_matrix(std::int64_t system, int n, bool lower, const V* from,
                                      int pitch) const {
    T* to = at(system);
    for (int i = 0; i < n; ++i) {
      if (strided_.column == 1) {
        store_line(to + i * strided_.row, 1, lower ? i + 1 : n, from + i * pitch, 1);
      } else {
        const int first = lower ? i : 0;
        store_line(to + i * strided_.column + first * strided_.row, strided_.row, n - first,
                   from + first * pitch + i, pitch);
      }
    }
  }

 private:
  // The last chunk overlaps the one before it, and so stays within the line.
  static KERNSTAMP_SOLVE_INLINE int chunk_start(int next, int count) {
    return next + L::kChunk <= count ? next : count - L::kChunk;
  }

  Strided strided_;
  std::int64_t lanes_[L::kWidth];
};

template <class L>
KERNSTAMP_SOLVE_INLINE void write_info(std::int32_t* to, int systems, typename L::V info) {
  std::int32_t words[L::kWidth];
  for (int i = 0; i < L::kWidth; ++i) words[i] = static_cast<std::int32_t>(L::lane(info, i));
  if (systems == L::kWidth) [[likely]] {
    __builtin_memcpy(to, words, sizeof words);
  } else {
    __builtin_memcpy(to, words, systems * sizeof *words);
  }
}

}  // namespace
}  // namespace kernstamp::solve::detail
