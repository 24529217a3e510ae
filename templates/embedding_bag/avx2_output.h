// How an AVX2 embedding-bag kernel turns its sums into an output row.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/avx2_formats.h"

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Puts a block's accumulators in column order. `Narrow` rows are shorter than a block.
template <bool Narrow>
struct Columns {
  float* out;
  std::int64_t count;
  __m256 bias;

  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a) const {
    a = _mm256_add_ps(a, bias);
    if (!Narrow || column + 8 <= count) {
      _mm256_storeu_ps(out + column, a);
    } else if (column < count) {
      _mm256_maskstore_ps(out + column, first_lanes(count - column), a);
    }
  }

  // Two fields to a byte: the columns go a0 b0 a1 b1 ...
  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a, __m256 b) const {
    zip(a, b);
    store(column, a);
    store(column + 8, b);
  }

  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a, __m256 b, __m256 c, __m256 d) const {
    zip(a, c);
    zip(b, d);
    store(column, a, b);
    store(column + 16, c, d);
  }

  static KERNSTAMP_INLINE void zip(__m256& a, __m256& b) {
    const __m256 low = _mm256_unpacklo_ps(a, b);
    const __m256 high = _mm256_unpackhi_ps(a, b);
    a = _mm256_permute2f128_ps(low, high, 0x20);
    b = _mm256_permute2f128_ps(low, high, 0x31);
  }
};

// Rounds to nearest, and ties to even.
KERNSTAMP_INLINE __m128i narrow_to_bf16(__m256 values) {
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded = _mm256_srli_epi32(
      _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF))), 16);
  const __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const __m256i halves = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7FC0), nan);
  return _mm_packus_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
}

// Eight columns.
KERNSTAMP_INLINE void finish_block(const float* sums, float divisor, Element element,
                                   std::uint8_t* out) {
  __m256 values = _mm256_loadu_ps(sums);
  if (divisor != 1) {
    values = divisor == 0 ? _mm256_setzero_ps() : _mm256_div_ps(values, _mm256_set1_ps(divisor));
  }
  if (element == Element::f32) {
    __builtin_memcpy(out, &values, sizeof values);
    return;
  }
  const __m128i halves = element == Element::f16
                             ? _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)
                             : narrow_to_bf16(values);
  __builtin_memcpy(out, &halves, sizeof halves);
}

// For a mean, and for 16-bit output: one copy serves all of a kernel's tiles. A divisor of 0 gives
// zeros. `sums` can be read for at least eight floats.
__attribute__((noinline)) void finish(const float* sums, std::int64_t count, float divisor,
                                      Element element, std::uint8_t* out) {
  const std::int64_t bytes = element == Element::f32 ? 4 : 2;
  if (count < 8) {
    std::uint8_t block[sizeof(__m256)];
    finish_block(sums, divisor, element, block);
    for (std::int64_t at = 0; at < count * bytes; at += 2) {
      __builtin_memcpy(out + at, block + at, 2);
    }
    return;
  }
  for (std::int64_t column = 0; column < count - 8; column += 8) {
    finish_block(sums + column, divisor, element, out + column * bytes);
  }
  finish_block(sums + count - 8, divisor, element, out + (count - 8) * bytes);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
