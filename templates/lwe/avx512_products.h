// The ways to multiply digits by key words on AVX-512 with VNNI. avx2_products.h gives their shape.
#pragma once

#include <cstdint>
#include <type_traits>

#include "templates/simd/avx512.h"

namespace kernstamp::lwe::detail::cpu {
namespace {

using Vector = __m512i;

struct Pair {
  Vector first;
  Vector second;
};

KERNSTAMP_INLINE Vector load(const void* from) { return _mm512_loadu_si512(from); }

KERNSTAMP_INLINE void store(void* to, Vector vector) { _mm512_storeu_si512(to, vector); }

KERNSTAMP_INLINE Vector broadcast32(const void* from) {
  return _mm512_set1_epi32(simd::read<std::int32_t>(from));
}

// Each word is split into signed 16-bit limbs. A 32-bit lane has one limb of two rows, and one
// instruction adds both products to its sum. `first` has the even limbs, and `second` the odd ones.
template <class KeyWord>
struct Limbs {
  using Word = KeyWord;
  using Digit = std::int16_t;
  static constexpr int kRows = 2;
  static constexpr int kWords = sizeof(Vector) / sizeof(Word);

  KERNSTAMP_INLINE static Pair pack(const Word* row, const Word* next) {
    constexpr __mmask32 kOdd = 0xAAAAAAAA;
    const auto bias = Words(_mm512_set1_epi16(INT16_MIN));
    const auto upper = Vector((Words(load(row)) + bias) ^ bias);
    const auto lower = Vector((Words(load(next)) + bias) ^ bias);
    return {_mm512_mask_blend_epi16(kOdd, upper, _mm512_slli_epi32(lower, 16)),
            _mm512_mask_blend_epi16(kOdd, _mm512_srli_epi32(upper, 16), lower)};
  }
  KERNSTAMP_INLINE static Vector broadcast(const Digit* digits) { return broadcast32(digits); }
  // The target's flags leave VNNI out, so there is no intrinsic.
  KERNSTAMP_INLINE static Vector add_first(Vector sum, Vector key, Vector digits) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(key), "v"(digits));
    return sum;
  }
  KERNSTAMP_INLINE static Vector add_second(Vector sum, Vector key, Vector digits) {
    return add_first(sum, key, digits);
  }
  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums) {
    store(out, Vector(Words(load(out)) - join(sums.first) - (join(sums.second) << 16)));
  }

 private:
  using Words = typename simd::VectorLanes<Word, sizeof(Vector)>::V;

  // A 64-bit word has two sums, and the lower one borrows from the upper if it is negative.
  KERNSTAMP_INLINE static Words join(Vector sums) {
    if constexpr (sizeof(Word) == 4) return Words(sums);
    constexpr Word kSign = Word{1} << 31;
    return (Words(sums) ^ kSign) - kSign;
  }
};

template <class Word>
constexpr bool kHasLimbs = true;

// Whole words take digits of any size.
template <class KeyWord>
struct WholeWords {
  using Word = KeyWord;
  using Digit = std::make_signed_t<Word>;
  static constexpr int kRows = 1;
  static constexpr int kWords = 2 * sizeof(Vector) / sizeof(Word);

  KERNSTAMP_INLINE static Pair pack(const Word* row, const Word* /*next*/) {
    return {load(row), load(row + kWords / 2)};
  }
  KERNSTAMP_INLINE static Vector broadcast(const Digit* digit) {
    return Vector(Words{} + static_cast<Word>(*digit));
  }
  // As on AVX2, the assembly keeps GCC from copying the sums. Intel's Golden Cove makes vpmullq
  // wait for the register that it overwrites, so that is cleared first.
  KERNSTAMP_INLINE static Vector add_first(Vector sum, Vector key, Vector digit) {
    if constexpr (sizeof(Word) == 4) {
      asm("vpaddd %1, %0, %0" : "+v"(sum) : "v"(_mm512_mullo_epi32(key, digit)));
    } else {
      Vector term;
      asm("vpxord %x1, %x1, %x1; vpmullq %3, %2, %1; vpaddq %1, %0, %0"
          : "+v"(sum), "=&v"(term)
          : "v"(key), "v"(digit));
    }
    return sum;
  }
  KERNSTAMP_INLINE static Vector add_second(Vector sum, Vector key, Vector digit) {
    return add_first(sum, key, digit);
  }
  KERNSTAMP_INLINE static void subtract(Word* out, const Pair& sums) {
    store(out, Vector(Words(load(out)) - Words(sums.first)));
    store(out + kWords / 2, Vector(Words(load(out + kWords / 2)) - Words(sums.second)));
  }

 private:
  using Words = typename simd::VectorLanes<Word, sizeof(Vector)>::V;
};

}  // namespace
}  // namespace kernstamp::lwe::detail::cpu
