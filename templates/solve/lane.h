// The arithmetic that solvers are written in, on one system at a time: for the scalar target, and
// for a CUDA thread. avx2_lanes.h has the same names on vectors.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/detail/solve/numbers.h"

namespace kernstamp::solve::detail {
namespace {

template <class T>
struct OneLane {
  using Scalar = T;
  using V = T;
  using Mask = bool;
  static constexpr int kWidth = 1;
  static constexpr int kChunk = 1;

  static KERNSTAMP_SOLVE_INLINE V splat(T value) { return value; }
  static KERNSTAMP_SOLVE_INLINE V abs(V value) { return magnitude(value); }
  static KERNSTAMP_SOLVE_INLINE V sqrt(V value) { return square_root(value); }
  static KERNSTAMP_SOLVE_INLINE V max(V a, V b) { return a > b ? a : b; }  // b if either is NaN
  static KERNSTAMP_SOLVE_INLINE Mask greater(V a, V b) { return a > b; }
  static KERNSTAMP_SOLVE_INLINE Mask equal(V a, V b) { return a == b; }
  static KERNSTAMP_SOLVE_INLINE Mask both(Mask a, Mask b) { return a && b; }
  static KERNSTAMP_SOLVE_INLINE unsigned lanes_in(Mask mask) { return mask ? 1 : 0; }
  static KERNSTAMP_SOLVE_INLINE V select(Mask mask, V yes, V no) { return mask ? yes : no; }

  // from - a * b. Fused only where that is one instruction.
  static KERNSTAMP_SOLVE_INLINE V minus(V from, V a, V b) {
#ifdef __CUDA_ARCH__
    return std::fma(-a, b, from);
#else
    return from - a * b;
#endif
  }

  static KERNSTAMP_SOLVE_INLINE T lane(const V& value, int /*index*/) { return value; }
  static KERNSTAMP_SOLVE_INLINE V gather(const T* at, const std::int64_t* /*lanes*/) { return *at; }
  static KERNSTAMP_SOLVE_INLINE void load_chunk(const T* at, const std::int64_t* /*lanes*/, V* to,
                                                int /*step*/) {
    *to = *at;
  }
  static KERNSTAMP_SOLVE_INLINE void store_chunk(T* at, const std::int64_t* /*lanes*/,
                                                 const V* from, int /*step*/) {
    *at = *from;
  }
  static KERNSTAMP_SOLVE_INLINE void exchange(V* row, V* const* others, int column) {
    const V mine = row[column];
    row[column] = others[0][column];
    others[0][column] = mine;
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
