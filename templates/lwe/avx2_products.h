// Three ways to multiply digits by key words on AVX2, all of one shape. `pack` makes a Pair from
// kWords columns of kRows key rows. Each step multiplies a Pair by one ciphertext's broadcast
// digits, into a Pair of sums. `subtract` takes those sums from the ciphertext's words.
#pragma once

#include <cstdint>
#include <type_traits>

#include "templates/simd/avx2.h"

namespace kernstamp::lwe::detail::cpu {
namespace {

using Vector = __m256i;

struct Pair {
  Vector first;
  Vector second;
};

KERNSTAMP_INLINE Vector load(const void* from) {
  return _mm256_loadu_si256(static_cast<const Vector*>(from));
}

KERNSTAMP_INLINE void store(void* to, Vector vector) {
  _mm256_storeu_si256(static_cast<Vector*>(to), vector);
}

KERNSTAMP_INLINE Vector broadcast32(const void* from) {
  return _mm256_broadcastd_epi32(_mm_loadu_si32(from));
}

// With the intrinsics, GCC copies each of a tile's sums in each step, and runs out of registers.
KERNSTAMP_INLINE Vector add32(Vector sum, Vector term) {
  asm("vpaddd %1, %0, %0" : "+x"(sum) : "x"(term));
  return sum;
}

KERNSTAMP_INLINE Vector add64(Vector sum, Vector term) {
  asm("vpaddq %1, %0, %0" : "+x"(sum) : "x"(term));
  return sum;
}

KERNSTAMP_INLINE Vector swap_halves(Vector words) { return _mm256_shuffle_epi32(words, 0xB1); }

// `low` has the products of the words' low halves, and `cross` their two cross products.
KERNSTAMP_INLINE Vector join_halves(Vector low, Vector cross) {
  return _mm256_add_epi64(low, _mm256_slli_epi64(_mm256_add_epi32(cross, swap_halves(cross)), 32));
}

// Splitting 64-bit words into four signed 16-bit limbs, two rows at a time, takes half the
// multiplications of Words64. The generator bounds the digits, so that the 32-bit sums are exact.
template <class KeyWord>
struct Limbs {
  using Word = KeyWord;
  using Digit = std::int16_t;
  static constexpr int kRows = 2;
  static constexpr int kWords = 4;

  KERNSTAMP_INLINE static Pair pack(const Word* row, const Word* next) {
    const Vector bias = _mm256_set1_epi16(INT16_MIN);
    const Vector upper = _mm256_xor_si256(_mm256_add_epi64(load(row), bias), bias);
    const Vector lower = _mm256_xor_si256(_mm256_add_epi64(load(next), bias), bias);
    return {_mm256_unpacklo_epi16(upper, lower), _mm256_unpackhi_epi16(upper, lower)};
  }
  KERNSTAMP_INLINE static Vector broadcast(const Digit* digits) { return broadcast32(digits); }
  KERNSTAMP_INLINE static Vector add_first(Vector sum, Vector key, Vector digits) {
    return add32(sum, _mm256_madd_epi16(key, digits));
  }
  KERNSTAMP_INLINE static Vector add_second(Vector sum, Vector key, Vector digits) {
    return add_first(sum, key, digits);
  }
  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums) {
    const Vector low = _mm256_unpacklo_epi64(sums.first, sums.second);   // limbs 0 and 1
    const Vector high = _mm256_unpackhi_epi64(sums.first, sums.second);  // limbs 2 and 3
    const Vector limb0 = _mm256_mul_epi32(low, _mm256_set1_epi64x(1));
    const Vector limb1 = _mm256_mul_epi32(swap_halves(low), _mm256_set1_epi64x(1 << 16));
    const Vector top = _mm256_add_epi32(high, _mm256_slli_epi32(swap_halves(high), 16));
    const Vector sum = _mm256_add_epi64(_mm256_add_epi64(limb0, limb1), _mm256_slli_epi64(top, 32));
    store(out, _mm256_sub_epi64(load(out), sum));
  }
};

template <class Word>
constexpr bool kHasLimbs = sizeof(Word) == 8;

// Words64 and Words32 take digits of any size.
struct Words64 {
  using Word = std::uint64_t;
  using Digit = std::int64_t;
  static constexpr int kRows = 1;
  static constexpr int kWords = 4;

  KERNSTAMP_INLINE static Pair pack(const Word* row, const Word* /*next*/) {
    return {load(row), swap_halves(load(row))};
  }
  KERNSTAMP_INLINE static Vector broadcast(const Digit* digit) {
    return _mm256_set1_epi64x(*digit);
  }
  KERNSTAMP_INLINE static Vector add_first(Vector sum, Vector key, Vector digit) {
    return add64(sum, _mm256_mul_epu32(key, digit));
  }
  KERNSTAMP_INLINE static Vector add_second(Vector sum, Vector key, Vector digit) {
    return add32(sum, _mm256_mullo_epi32(key, digit));
  }
  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums) {
    store(out, _mm256_sub_epi64(load(out), join_halves(sums.first, sums.second)));
  }
};

struct Words32 {
  using Word = std::uint32_t;
  using Digit = std::int32_t;
  static constexpr int kRows = 1;
  static constexpr int kWords = 16;

  KERNSTAMP_INLINE static Pair pack(const Word* row, const Word* /*next*/) {
    return {load(row), load(row + 8)};
  }
  KERNSTAMP_INLINE static Vector broadcast(const Digit* digit) { return broadcast32(digit); }
  KERNSTAMP_INLINE static Vector add_first(Vector sum, Vector key, Vector digit) {
    return add32(sum, _mm256_mullo_epi32(key, digit));
  }
  KERNSTAMP_INLINE static Vector add_second(Vector sum, Vector key, Vector digit) {
    return add_first(sum, key, digit);
  }
  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums) {
    store(out, _mm256_sub_epi32(load(out), sums.first));
    store(out + 8, _mm256_sub_epi32(load(out + 8), sums.second));
  }
};

template <class Word>
using WholeWords = std::conditional_t<sizeof(Word) == 8, Words64, Words32>;

}  // namespace
}  // namespace kernstamp::lwe::detail::cpu
