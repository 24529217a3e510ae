// The arithmetic of lane.h, with one system in each lane of a vector. `lanes` has the distance from
// the first system's memory to each lane's.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "kernstamp/detail/solve/call.h"

namespace kernstamp::solve::detail {
namespace {

template <class T>
struct Avx2Lanes;

// Swaps each lane of row[column] with the same lane of that lane's own other row. Whole vectors
// are stored, since a vector load cannot be served from a pending store of one element.
template <class L, int kLane = 0>
KERNSTAMP_SOLVE_INLINE auto exchange_from(typename L::V mine, typename L::V* const* others,
                                          int column) -> typename L::V {
  if constexpr (kLane == L::kWidth) {
    return mine;
  } else {
    const typename L::V theirs = others[kLane][column];
    others[kLane][column] = L::template with_lane<kLane>(theirs, mine);
    return L::template with_lane<kLane>(exchange_from<L, kLane + 1>(mine, others, column), theirs);
  }
}

template <>
struct Avx2Lanes<float> {
  using Scalar = float;
  using V = __m256;
  using Mask = __m256;
  static constexpr int kWidth = 8;
  static constexpr int kChunk = 4;  // neighbouring elements that are transposed together

  static KERNSTAMP_SOLVE_INLINE V splat(float value) { return _mm256_set1_ps(value); }
  static KERNSTAMP_SOLVE_INLINE V abs(V value) { return _mm256_andnot_ps(splat(-0.0F), value); }
  static KERNSTAMP_SOLVE_INLINE V sqrt(V value) { return _mm256_sqrt_ps(value); }
  static KERNSTAMP_SOLVE_INLINE V max(V a, V b) { return _mm256_max_ps(a, b); }
  static KERNSTAMP_SOLVE_INLINE Mask greater(V a, V b) { return _mm256_cmp_ps(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_SOLVE_INLINE Mask equal(V a, V b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_SOLVE_INLINE Mask both(Mask a, Mask b) { return _mm256_and_ps(a, b); }
  static KERNSTAMP_SOLVE_INLINE unsigned lanes_in(Mask mask) { return _mm256_movemask_ps(mask); }
  static KERNSTAMP_SOLVE_INLINE V select(Mask mask, V yes, V no) {
    return _mm256_blendv_ps(no, yes, mask);
  }
  static KERNSTAMP_SOLVE_INLINE V minus(V from, V a, V b) { return _mm256_fnmadd_ps(a, b, from); }

  static KERNSTAMP_SOLVE_INLINE float lane(const V& value, int index) { return value[index]; }
  template <int kLane>
  static KERNSTAMP_SOLVE_INLINE V with_lane(V value, V from) {
    return _mm256_blend_ps(value, from, 1 << kLane);
  }
  static KERNSTAMP_SOLVE_INLINE void exchange(V* row, V* const* others, int column) {
    row[column] = exchange_from<Avx2Lanes>(row[column], others, column);
  }

  static KERNSTAMP_SOLVE_INLINE V gather(const float* at, const std::int64_t* lanes) {
    return _mm256_setr_ps(at[0], at[lanes[1]], at[lanes[2]], at[lanes[3]], at[lanes[4]],
                          at[lanes[5]], at[lanes[6]], at[lanes[7]]);
  }

  static KERNSTAMP_SOLVE_INLINE void load_chunk(const float* at, const std::int64_t* lanes, V* to,
                                                std::int64_t step) {
    transpose(_mm256_loadu2_m128(at + lanes[4], at),
              _mm256_loadu2_m128(at + lanes[5], at + lanes[1]),
              _mm256_loadu2_m128(at + lanes[6], at + lanes[2]),
              _mm256_loadu2_m128(at + lanes[7], at + lanes[3]), to, step);
  }

  static KERNSTAMP_SOLVE_INLINE void store_chunk(float* at, const std::int64_t* lanes,
                                                 const V* from, std::int64_t step) {
    V pairs[4];
    transpose(from[0], from[step], from[2 * step], from[3 * step], pairs, 1);
    for (int i = 0; i < 4; ++i) _mm256_storeu2_m128(at + lanes[i + 4], at + lanes[i], pairs[i]);
  }

 private:
  // Within each half.
  static KERNSTAMP_SOLVE_INLINE void transpose(V a, V b, V c, V d, V* to, std::int64_t step) {
    const V ab_low = _mm256_unpacklo_ps(a, b);
    const V ab_high = _mm256_unpackhi_ps(a, b);
    const V cd_low = _mm256_unpacklo_ps(c, d);
    const V cd_high = _mm256_unpackhi_ps(c, d);
    to[0] = _mm256_shuffle_ps(ab_low, cd_low, 0x44);
    to[step] = _mm256_shuffle_ps(ab_low, cd_low, 0xEE);
    to[2 * step] = _mm256_shuffle_ps(ab_high, cd_high, 0x44);
    to[3 * step] = _mm256_shuffle_ps(ab_high, cd_high, 0xEE);
  }
};

template <>
struct Avx2Lanes<double> {
  using Scalar = double;
  using V = __m256d;
  using Mask = __m256d;
  static constexpr int kWidth = 4;
  static constexpr int kChunk = 2;

  static KERNSTAMP_SOLVE_INLINE V splat(double value) { return _mm256_set1_pd(value); }
  static KERNSTAMP_SOLVE_INLINE V abs(V value) { return _mm256_andnot_pd(splat(-0.0), value); }
  static KERNSTAMP_SOLVE_INLINE V sqrt(V value) { return _mm256_sqrt_pd(value); }
  static KERNSTAMP_SOLVE_INLINE V max(V a, V b) { return _mm256_max_pd(a, b); }
  static KERNSTAMP_SOLVE_INLINE Mask greater(V a, V b) { return _mm256_cmp_pd(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_SOLVE_INLINE Mask equal(V a, V b) { return _mm256_cmp_pd(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_SOLVE_INLINE Mask both(Mask a, Mask b) { return _mm256_and_pd(a, b); }
  static KERNSTAMP_SOLVE_INLINE unsigned lanes_in(Mask mask) { return _mm256_movemask_pd(mask); }
  static KERNSTAMP_SOLVE_INLINE V select(Mask mask, V yes, V no) {
    return _mm256_blendv_pd(no, yes, mask);
  }
  static KERNSTAMP_SOLVE_INLINE V minus(V from, V a, V b) { return _mm256_fnmadd_pd(a, b, from); }

  static KERNSTAMP_SOLVE_INLINE double lane(const V& value, int index) { return value[index]; }
  template <int kLane>
  static KERNSTAMP_SOLVE_INLINE V with_lane(V value, V from) {
    return _mm256_blend_pd(value, from, 1 << kLane);
  }
  static KERNSTAMP_SOLVE_INLINE void exchange(V* row, V* const* others, int column) {
    row[column] = exchange_from<Avx2Lanes>(row[column], others, column);
  }

  static KERNSTAMP_SOLVE_INLINE V gather(const double* at, const std::int64_t* lanes) {
    return _mm256_setr_pd(at[0], at[lanes[1]], at[lanes[2]], at[lanes[3]]);
  }

  static KERNSTAMP_SOLVE_INLINE void load_chunk(const double* at, const std::int64_t* lanes, V* to,
                                                std::int64_t step) {
    const V even = _mm256_loadu2_m128d(at + lanes[2], at);
    const V odd = _mm256_loadu2_m128d(at + lanes[3], at + lanes[1]);
    to[0] = _mm256_unpacklo_pd(even, odd);
    to[step] = _mm256_unpackhi_pd(even, odd);
  }

  static KERNSTAMP_SOLVE_INLINE void store_chunk(double* at, const std::int64_t* lanes,
                                                 const V* from, std::int64_t step) {
    _mm256_storeu2_m128d(at + lanes[2], at, _mm256_unpacklo_pd(from[0], from[step]));
    _mm256_storeu2_m128d(at + lanes[3], at + lanes[1], _mm256_unpackhi_pd(from[0], from[step]));
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
