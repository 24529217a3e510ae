// The vector layer on AVX2. scalar.h says what the operations that it shares mean. An operation
// with a `count` touches only that many lanes' memory, from 1 to kWidth - 1, and loads zeros above.
#pragma once

#include <immintrin.h>

#include <cstdint>

#include "templates/simd/vector.h"

namespace kernstamp::simd {
namespace {

template <class T>
struct Avx2Lanes : VectorLanes<T, 32> {
  using V = typename VectorLanes<T, 32>::V;

  static KERNSTAMP_INLINE void store(void* at, V value) {
    _mm256_storeu_si256(static_cast<__m256i*>(at), __m256i(value));
  }
  static KERNSTAMP_INLINE void stream(void* at, V value) {
    _mm256_stream_si256(static_cast<__m256i*>(at), __m256i(value));
  }
  static KERNSTAMP_INLINE void fence() { _mm_sfence(); }
};

// This reads 1 to 16 bytes.
KERNSTAMP_INLINE __m128i read_first_128(const std::uint8_t* at, std::int64_t count) {
  if (__builtin_constant_p(count) && count == 16) return read<__m128i>(at);
  const bool two = count > 8;
  return _mm_set_epi64x(two ? static_cast<long long>(read_first(at + 8, count - 8)) : 0,
                        static_cast<long long>(read_first(at, two ? 8 : count)));
}

// This reads 1 to 32 bytes.
KERNSTAMP_INLINE __m256i read_first_256(const std::uint8_t* at, std::int64_t count) {
  if (__builtin_constant_p(count) && count == 32) return read<__m256i>(at);
  if (count <= 16) return _mm256_zextsi128_si256(read_first_128(at, count));
  return _mm256_set_m128i(read_first_128(at + 16, count - 16), read<__m128i>(at));
}

template <>
struct Lanes<std::uint64_t> : Avx2Lanes<std::uint64_t> {};

template <>
struct Lanes<std::uint32_t> : Avx2Lanes<std::uint32_t> {
  static KERNSTAMP_INLINE V multiply_high(V a, V b) {
    const __m256i even = _mm256_mul_epu32(__m256i(a), __m256i(b));
    const __m256i odd = _mm256_mul_epu32(_mm256_shuffle_epi32(__m256i(a), 0xF5),
                                         _mm256_shuffle_epi32(__m256i(b), 0xF5));
    return V(_mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xF5), odd, 0xAA));
  }

  // These widen each element to a lane.
  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at) {
    return V(_mm256_cvtepu8_epi32(_mm_loadu_si64(at)));
  }
  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at, std::int64_t count) {
    return V(
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<long long>(read_first(at, count)))));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at) {
    return V(_mm256_cvtepu16_epi32(read<__m128i>(at)));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at, std::int64_t count) {
    return V(_mm256_cvtepu16_epi32(read_first_128(at, 2 * count)));
  }

  // Only this target has it, since here one shuffle does the work of load_u16 and a shift by 16.
  static KERNSTAMP_INLINE V load_high_u16(const std::uint8_t* at) {
    const __m256i places = _mm256_setr_epi16(-1, 0x100, -1, 0x302, -1, 0x504, -1, 0x706, -1, 0x908,
                                             -1, 0xB0A, -1, 0xD0C, -1, 0xF0E);
    return V(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(at)), places));
  }

  // Each lane must be under 2^16.
  static KERNSTAMP_INLINE void store_u16(void* at, V value) {
    const auto both = __m256i(value);
    write(at, _mm_packus_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
  }
};

template <>
struct Lanes<float> : Avx2Lanes<float> {
  using Mask = V;

  static KERNSTAMP_INLINE void store(void* at, V value) {
    _mm256_storeu_ps(static_cast<float*>(at), value);
  }
  static KERNSTAMP_INLINE V abs(V value) { return _mm256_andnot_ps(splat(-0.0F), value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return _mm256_sqrt_ps(value); }
  static KERNSTAMP_INLINE V max(V a, V b) { return _mm256_max_ps(a, b); }
  static KERNSTAMP_INLINE Mask greater(V a, V b) { return _mm256_cmp_ps(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return _mm256_cmp_ps(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return _mm256_and_ps(a, b); }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) { return _mm256_movemask_ps(mask); }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) {
    return _mm256_blendv_ps(no, yes, mask);
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return _mm256_fmadd_ps(a, b, to); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return _mm256_fnmadd_ps(a, b, from); }
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V value, V from) {
    return _mm256_blend_ps(value, from, 1 << kLane);
  }

  static constexpr int kChunk = 4;
  static KERNSTAMP_INLINE void load_chunk(const float* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    transpose_halves(_mm256_loadu2_m128(at + lanes[4], at),
                     _mm256_loadu2_m128(at + lanes[5], at + lanes[1]),
                     _mm256_loadu2_m128(at + lanes[6], at + lanes[2]),
                     _mm256_loadu2_m128(at + lanes[7], at + lanes[3]), to, step);
  }
  static KERNSTAMP_INLINE void store_chunk(float* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    V pairs[4];
    transpose_halves(from[0], from[step], from[2 * step], from[3 * step], pairs, 1);
    for (int i = 0; i < 4; ++i) _mm256_storeu2_m128(at + lanes[i + 4], at + lanes[i], pairs[i]);
  }

  // The rest is for floats on a vector target alone.
  using Avx2Lanes::load;
  static KERNSTAMP_INLINE V load(const std::uint8_t* at, std::int64_t count) {
    return V(read_first_256(at, 4 * count));
  }
  static KERNSTAMP_INLINE void store(float* at, V value, std::int64_t count) {
    const __m256i first = _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                                             _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    _mm256_maskstore_ps(at, first, value);
  }

  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at) {
    return _mm256_cvtph_ps(read<__m128i>(at));
  }
  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at, std::int64_t count) {
    return _mm256_cvtph_ps(read_first_128(at, 2 * count));
  }
  // This rounds to nearest, and ties to even.
  static KERNSTAMP_INLINE void store_f16(void* at, V value) {
    write(at, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
  // Even lanes get the first of two halves, and odd lanes the second. They are copied as a float,
  // since GCC then broadcasts them straight from memory.
  static KERNSTAMP_INLINE V splat_f16_pair(const std::uint8_t* at) {
    return _mm256_cvtph_ps(_mm_castps_si128(_mm_set1_ps(read<float>(at))));
  }
  // Each lane must be under 2^31.
  static KERNSTAMP_INLINE V convert(Lanes<std::uint32_t>::V value) {
    return _mm256_cvtepi32_ps(__m256i(value));
  }

  // codes.h says what these five mean.
  static KERNSTAMP_INLINE V load_i8(const std::uint8_t* at) {
    return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(at)));
  }
  static KERNSTAMP_INLINE V splat_f16(const std::uint8_t* at) {
    return _mm256_cvtph_ps(_mm_set1_epi16(read<std::int16_t>(at)));
  }
  // 128 times a signed byte has a copy of the sign in bit 14. The top bit of the byte plus 1 takes
  // that away again, but for NaN it leaves the bit set.
  static KERNSTAMP_INLINE Run load_e4m3(const std::uint8_t* at, std::int64_t count) {
    const __m256i bytes = read_first_256(at, count);
    const __m256i top = _mm256_set1_epi8(-128);
    const __m256i carry = _mm256_and_si256(_mm256_add_epi8(bytes, _mm256_set1_epi8(1)), top);
    return widen_halves(_mm256_maddubs_epi16(top, _mm256_unpacklo_epi8(bytes, carry)),
                        _mm256_maddubs_epi16(top, _mm256_unpackhi_epi8(bytes, carry)));
  }
  static KERNSTAMP_INLINE Run load_e5m2(const std::uint8_t* at, std::int64_t count) {
    const __m256i bytes = read_first_256(at, count);
    return widen_halves(_mm256_unpacklo_epi8(__m256i{}, bytes),
                        _mm256_unpackhi_epi8(__m256i{}, bytes));
  }
  // Each byte of the floats is looked up apart. The first shuffle puts the codes in the order that
  // interleaving those bytes then undoes. Most tables have values that bf16 holds, and need two.
  template <class Table>
  static KERNSTAMP_INLINE Run look_up_nibbles(const std::uint8_t* at, std::int64_t count) {
    constexpr bool kShort = kBytePlane<Table, 0>.is_zero && kBytePlane<Table, 1>.is_zero;
    constexpr long long kOrder = kShort ? 0x0B03'0A02'0901'0800 : 0x0B0A'0908'0302'0100;
    constexpr long long kUpper = kOrder + 0x0404'0404'0404'0404;
    const __m256i ordered =
        _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read_first_128(at, count)),
                            _mm256_setr_epi64x(kOrder, kOrder, kUpper, kUpper));
    const __m256i codes = _mm256_and_si256(
        _mm256_srlv_epi64(ordered, _mm256_setr_epi64x(0, 4, 0, 4)), _mm256_set1_epi8(15));
    const auto [low, high] = halves_of(codes, kBytePlane<Table, 2>, kBytePlane<Table, 3>);
    if constexpr (kShort) {
      const __m256i upper = _mm256_set1_epi32(-65536);
      return {{V(_mm256_slli_epi32(low, 16)), V(_mm256_and_si256(low, upper)),
               V(_mm256_slli_epi32(high, 16)), V(_mm256_and_si256(high, upper))}};
    } else {
      const auto [under, over] = halves_of(codes, kBytePlane<Table, 0>, kBytePlane<Table, 1>);
      return {{V(_mm256_unpacklo_epi16(under, low)), V(_mm256_unpackhi_epi16(under, low)),
               V(_mm256_unpacklo_epi16(over, high)), V(_mm256_unpackhi_epi16(over, high))}};
    }
  }

  // A target may lack this. It rounds values under 2^31 in size, and clamps them to 0 and 255.
  static KERNSTAMP_INLINE __m256i round_to_bytes(V a, V b, V c, V d) {
    const __m256i first = _mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b));
    const __m256i last = _mm256_packs_epi32(_mm256_cvtps_epi32(c), _mm256_cvtps_epi32(d));
    return _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, last),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }

  // Each pair of lanes gets two copies of its first, or of its second.
  static KERNSTAMP_INLINE V even_lanes(V value) { return _mm256_moveldup_ps(value); }
  static KERNSTAMP_INLINE V odd_lanes(V value) { return _mm256_movehdup_ps(value); }
  // Afterwards the two vectors hold a0 b0 a1 b1 and so on.
  static KERNSTAMP_INLINE void zip(V& a, V& b) {
    const V low = _mm256_unpacklo_ps(a, b);
    const V high = _mm256_unpackhi_ps(a, b);
    a = _mm256_permute2f128_ps(low, high, 0x20);
    b = _mm256_permute2f128_ps(low, high, 0x31);
  }

  // This gives NaN if either is NaN.
  static KERNSTAMP_INLINE V max_or_nan(V a, V b) {
    return _mm256_or_ps(max(a, b), _mm256_cmp_ps(a, a, _CMP_UNORD_Q));
  }
  // The compiler knows nothing of the result, so it cannot simplify what is computed from it.
  static KERNSTAMP_INLINE V opaque(V value) {
    __asm__("" : "+x"(value));
    return value;
  }

 private:
  // These are 16-bit words, as unpacking leaves them: the first and third eight, and the others.
  struct Unpacked {
    __m256i low, high;
  };
  static KERNSTAMP_INLINE Unpacked halves_of(__m256i codes, const auto& lower, const auto& upper) {
    const __m256i first = _mm256_shuffle_epi8(read<__m256i>(lower.bytes), codes);
    const __m256i second = _mm256_shuffle_epi8(read<__m256i>(upper.bytes), codes);
    return {_mm256_unpacklo_epi8(first, second), _mm256_unpackhi_epi8(first, second)};
  }
  // The vector pipes are the limit, so the words go through memory to be cut in two.
  static KERNSTAMP_INLINE Run widen_halves(__m256i low, __m256i high) {
    Unpacked stored = {low, high};
    __asm__("" : "+m"(stored));
    const auto* words = reinterpret_cast<const std::uint8_t*>(&stored);
    return {{load_f16(words), load_f16(words + 32), load_f16(words + 16), load_f16(words + 48)}};
  }

  static KERNSTAMP_INLINE void transpose_halves(V a, V b, V c, V d, V* to, std::int64_t step) {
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
struct Lanes<double> : Avx2Lanes<double> {
  using Mask = V;

  static KERNSTAMP_INLINE V abs(V value) { return _mm256_andnot_pd(splat(-0.0), value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return _mm256_sqrt_pd(value); }
  static KERNSTAMP_INLINE V max(V a, V b) { return _mm256_max_pd(a, b); }
  static KERNSTAMP_INLINE Mask greater(V a, V b) { return _mm256_cmp_pd(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return _mm256_cmp_pd(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return _mm256_and_pd(a, b); }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) { return _mm256_movemask_pd(mask); }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) {
    return _mm256_blendv_pd(no, yes, mask);
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return _mm256_fmadd_pd(a, b, to); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return _mm256_fnmadd_pd(a, b, from); }
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V value, V from) {
    return _mm256_blend_pd(value, from, 1 << kLane);
  }

  static constexpr int kChunk = 2;
  static KERNSTAMP_INLINE void load_chunk(const double* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    const V even = _mm256_loadu2_m128d(at + lanes[2], at);
    const V odd = _mm256_loadu2_m128d(at + lanes[3], at + lanes[1]);
    to[0] = _mm256_unpacklo_pd(even, odd);
    to[step] = _mm256_unpackhi_pd(even, odd);
  }
  static KERNSTAMP_INLINE void store_chunk(double* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    _mm256_storeu2_m128d(at + lanes[2], at, _mm256_unpacklo_pd(from[0], from[step]));
    _mm256_storeu2_m128d(at + lanes[3], at + lanes[1], _mm256_unpackhi_pd(from[0], from[step]));
  }
};

}  // namespace
}  // namespace kernstamp::simd
