// The vector layer on AVX-512 F, BW, DQ and VL. scalar.h and avx2.h say what the operations mean.
#pragma once

// GCC 12 takes the undefined vectors in its own header for uninitialised variables.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstdint>

#include "templates/simd/vector.h"

namespace kernstamp::simd {
namespace {

template <class T>
struct Avx512Lanes : VectorLanes<T, 64> {
  using V = typename VectorLanes<T, 64>::V;

  static KERNSTAMP_INLINE void store(void* at, V value) { _mm512_storeu_si512(at, __m512i(value)); }
  static KERNSTAMP_INLINE void stream(void* at, V value) {
    _mm512_stream_si512(static_cast<__m512i*>(at), __m512i(value));
  }
  static KERNSTAMP_INLINE void fence() { _mm_sfence(); }
};

KERNSTAMP_INLINE __mmask16 first_lanes(std::int64_t count) { return (1U << count) - 1; }

// Quarter i of the result is the 16 bytes at `at + lanes[i * step]`.
template <class T>
KERNSTAMP_INLINE __m512 load_quarters(const T* at, const std::int64_t* lanes, std::int64_t step) {
  // A masked broadcast from memory leaves the shuffle pipe to the transposition.
  __m512 all = _mm512_broadcast_f32x4(read<__m128>(at + lanes[0]));
  all = _mm512_mask_broadcast_f32x4(all, 0x00F0, read<__m128>(at + lanes[step]));
  all = _mm512_mask_broadcast_f32x4(all, 0x0F00, read<__m128>(at + lanes[2 * step]));
  return _mm512_mask_broadcast_f32x4(all, 0xF000, read<__m128>(at + lanes[3 * step]));
}

template <class T>
KERNSTAMP_INLINE void store_quarters(T* at, const std::int64_t* lanes, std::int64_t step,
                                     __m512 all) {
  write(at + lanes[0], _mm512_castps512_ps128(all));
  write(at + lanes[step], _mm512_extractf32x4_ps(all, 1));
  write(at + lanes[2 * step], _mm512_extractf32x4_ps(all, 2));
  write(at + lanes[3 * step], _mm512_extractf32x4_ps(all, 3));
}

template <>
struct Lanes<std::uint64_t> : Avx512Lanes<std::uint64_t> {};

template <>
struct Lanes<std::uint32_t> : Avx512Lanes<std::uint32_t> {
  static KERNSTAMP_INLINE V multiply_high(V a, V b) {
    const __m512i even = _mm512_mul_epu32(__m512i(a), __m512i(b));
    const __m512i odd = _mm512_mul_epu32(_mm512_shuffle_epi32(__m512i(a), _MM_PERM_DDBB),
                                         _mm512_shuffle_epi32(__m512i(b), _MM_PERM_DDBB));
    return V(_mm512_mask_shuffle_epi32(odd, 0x5555, even, _MM_PERM_DDBB));
  }

  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at) {
    return V(_mm512_cvtepu8_epi32(read<__m128i>(at)));
  }
  static KERNSTAMP_INLINE V load_u8(const std::uint8_t* at, std::int64_t count) {
    return V(_mm512_cvtepu8_epi32(_mm_maskz_loadu_epi8(first_lanes(count), at)));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at) {
    return V(_mm512_cvtepu16_epi32(read<__m256i>(at)));
  }
  static KERNSTAMP_INLINE V load_u16(const std::uint8_t* at, std::int64_t count) {
    return V(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(first_lanes(count), at)));
  }
  static KERNSTAMP_INLINE void store_u16(void* at, V value) {
    write(at, _mm512_cvtepi32_epi16(__m512i(value)));
  }
};

// These are the tables of look_up_e4m3. The first two have the bytes of each size as a bf16.
struct alignas(64) E4m3Tables {
  constexpr E4m3Tables() {
    for (int code = 0; code < 128; ++code) {
      const int steps = code < 8 ? code : (8 + code % 8) << (code / 8 - 1);
      const auto bits = __builtin_bit_cast(std::uint32_t, static_cast<float>(steps) * 0x1p-17F);
      low[code] = bits >> 16, high[code] = bits >> 24;
    }
    low[127] = 0xC0, high[127] = 0x7F;  // NaN
    for (int i = 0; i < 64; ++i) order[i] = i % 2 * 16 + i / 8 % 2 * 32 + i / 16 * 4 + i % 8 / 2;
  }
  std::uint8_t low[128] = {};
  std::uint8_t high[128] = {};
  std::uint8_t order[64] = {};  // Interleaving the bytes, and splitting the words, undoes this.
};
constexpr E4m3Tables kE4m3Tables;

template <>
struct Lanes<float> : Avx512Lanes<float> {
  using Mask = __mmask16;

  static KERNSTAMP_INLINE void store(void* at, V value) { _mm512_storeu_ps(at, value); }
  static KERNSTAMP_INLINE V abs(V value) { return _mm512_andnot_ps(splat(-0.0F), value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return _mm512_sqrt_ps(value); }
  static KERNSTAMP_INLINE V max(V a, V b) { return _mm512_max_ps(a, b); }
  static KERNSTAMP_INLINE Mask greater(V a, V b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return a & b; }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) { return mask; }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) {
    return _mm512_mask_blend_ps(mask, no, yes);
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return _mm512_fmadd_ps(a, b, to); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return _mm512_fnmadd_ps(a, b, from); }
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V value, V from) {
    return select(1U << kLane, from, value);
  }

  static constexpr int kChunk = 4;
  static KERNSTAMP_INLINE void load_chunk(const float* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    transpose_quarters(load_quarters(at, lanes, 4), load_quarters(at, lanes + 1, 4),
                       load_quarters(at, lanes + 2, 4), load_quarters(at, lanes + 3, 4), to, step);
  }
  static KERNSTAMP_INLINE void store_chunk(float* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    V rows[4];
    transpose_quarters(from[0], from[step], from[2 * step], from[3 * step], rows, 1);
    for (int i = 0; i < 4; ++i) store_quarters(at, lanes + i, 4, rows[i]);
  }

  using Avx512Lanes::load;
  static KERNSTAMP_INLINE V load(const std::uint8_t* at, std::int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), at);
  }
  static KERNSTAMP_INLINE void store(float* at, V value, std::int64_t count) {
    _mm512_mask_storeu_ps(at, first_lanes(count), value);
  }

  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at) {
    return _mm512_cvtph_ps(read<__m256i>(at));
  }
  static KERNSTAMP_INLINE V load_f16(const std::uint8_t* at, std::int64_t count) {
    return _mm512_cvtph_ps(_mm256_maskz_loadu_epi16(first_lanes(count), at));
  }
  static KERNSTAMP_INLINE void store_f16(void* at, V value) {
    write(at, _mm512_maskz_cvtps_ph(first_lanes(kWidth), value, _MM_FROUND_TO_NEAREST_INT));
  }
  static KERNSTAMP_INLINE V splat_f16_pair(const std::uint8_t* at) {
    return _mm512_cvtph_ps(_mm256_castps_si256(_mm256_set1_ps(read<float>(at))));
  }
  static KERNSTAMP_INLINE V convert(Lanes<std::uint32_t>::V value) {
    return _mm512_cvtepi32_ps(__m512i(value));
  }
  // This converts the low kBits of each lane, whatever lies above them.
  template <int kBits>
  static KERNSTAMP_INLINE V convert_low(Lanes<std::uint32_t>::V value) {
    static_assert(kBits <= 4);
    const V codes = generate([](int i) { return static_cast<float>(i % (1 << kBits)); });
    return _mm512_permutexvar_ps(__m512i(value), codes);
  }

  // codes.h says what these five mean.
  static KERNSTAMP_INLINE V load_i8(const std::uint8_t* at) {
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(read<__m128i>(at)));
  }
  static KERNSTAMP_INLINE V splat_f16(const std::uint8_t* at) {
    return _mm512_cvtph_ps(_mm256_set1_epi16(read<std::int16_t>(at)));
  }
  static KERNSTAMP_INLINE Run load_e4m3(const std::uint8_t* at, std::int64_t count) {
    constexpr int kFlipByMasked = 0x78;  // a ^ (b & c)
    const __m512i shifted = _mm512_slli_epi16(_mm512_cvtepi8_epi16(read_first_256(at, count)), 7);
    const __m512i carried = _mm512_add_epi16(shifted, _mm512_set1_epi16(0x80));
    return widen_halves(
        _mm512_ternarylogic_epi32(shifted, carried, _mm512_set1_epi16(0x4000), kFlipByMasked));
  }
  static KERNSTAMP_INLINE Run load_e5m2(const std::uint8_t* at, std::int64_t count) {
    return widen_halves(_mm512_slli_epi16(_mm512_cvtepu8_epi16(read_first_256(at, count)), 8));
  }
  template <class Table>
  static KERNSTAMP_INLINE Run look_up_nibbles(const std::uint8_t* at, std::int64_t count) {
    using Words = Lanes<std::uint32_t>;
    const Words::V bytes = count == kWidth ? Words::load_u8(at) : Words::load_u8(at, count);
    const V values = load(Table::kValues);
    return {{_mm512_permutexvar_ps(__m512i(bytes), values),
             _mm512_permutexvar_ps(__m512i(bytes >> 4), values)}};
  }

  static KERNSTAMP_INLINE __m512i round_to_bytes(V a, V b, V c, V d) {
    const __m512i first = _mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b));
    const __m512i last = _mm512_packs_epi32(_mm512_cvtps_epi32(c), _mm512_cvtps_epi32(d));
    const auto order = Lanes<std::uint32_t>::generate(
        [](int i) { return static_cast<std::uint32_t>(i % 4 * 4 + i / 4); });
    return _mm512_permutexvar_epi32(__m512i(order), _mm512_packus_epi16(first, last));
  }

  // This is load_e4m3 for 64 bytes. It needs VBMI, which the target's flags leave out.
  struct LongRun {
    V of[4];
  };
  static KERNSTAMP_INLINE LongRun look_up_e4m3(const std::uint8_t* at) {
    constexpr int kSetByMasked = 0xF8;  // a | (b & c)
    __m512i codes;
    __asm__("vpermb %2, %1, %0"
            : "=v"(codes)
            : "v"(read<__m512i>(kE4m3Tables.order)), "v"(read<__m512i>(at)));
    const __m512i low = look_up_bytes(kE4m3Tables.low, codes);
    const __m512i high = _mm512_ternarylogic_epi32(look_up_bytes(kE4m3Tables.high, codes), codes,
                                                   _mm512_set1_epi8(-128), kSetByMasked);
    using Words = Lanes<std::uint32_t>::V;
    const auto first = Words(_mm512_unpacklo_epi8(low, high));
    const auto last = Words(_mm512_unpackhi_epi8(low, high));
    return {{V(first << 16), V(first & 0xFFFF0000), V(last << 16), V(last & 0xFFFF0000)}};
  }

  static KERNSTAMP_INLINE V even_lanes(V value) { return _mm512_moveldup_ps(value); }
  static KERNSTAMP_INLINE V odd_lanes(V value) { return _mm512_movehdup_ps(value); }
  static KERNSTAMP_INLINE void zip(V& a, V& b) {
    const auto low = Lanes<std::uint32_t>::generate(
        [](int i) { return static_cast<std::uint32_t>(i / 2 + i % 2 * kWidth); });
    const V first = _mm512_permutex2var_ps(a, __m512i(low), b);
    b = _mm512_permutex2var_ps(a, __m512i(low + kWidth / 2), b);
    a = first;
  }

  // The maximum already gives b where b is NaN.
  static KERNSTAMP_INLINE V max_or_nan(V a, V b) {
    return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
  }
  static KERNSTAMP_INLINE V opaque(V value) {
    __asm__("" : "+v"(value));
    return value;
  }

 private:
  // The low seven bits of each code pick a byte.
  static KERNSTAMP_INLINE __m512i look_up_bytes(const std::uint8_t* table, __m512i codes) {
    __asm__("vpermi2b %2, %1, %0"
            : "+v"(codes)
            : "v"(read<__m512i>(table)), "v"(read<__m512i>(table + 64)));
    return codes;
  }
  static KERNSTAMP_INLINE __m256i read_first_256(const std::uint8_t* at, std::int64_t count) {
    return count == 32 ? read<__m256i>(at) : _mm256_maskz_loadu_epi8((1U << count) - 1, at);
  }
  static KERNSTAMP_INLINE Run widen_halves(__m512i halves) {
    return {{_mm512_cvtph_ps(_mm512_castsi512_si256(halves)),
             _mm512_cvtph_ps(_mm512_extracti64x4_epi64(halves, 1))}};
  }

  static KERNSTAMP_INLINE void transpose_quarters(V a, V b, V c, V d, V* to, std::int64_t step) {
    const V ab_low = _mm512_unpacklo_ps(a, b);
    const V ab_high = _mm512_unpackhi_ps(a, b);
    const V cd_low = _mm512_unpacklo_ps(c, d);
    const V cd_high = _mm512_unpackhi_ps(c, d);
    to[0] = _mm512_shuffle_ps(ab_low, cd_low, 0x44);
    to[step] = _mm512_shuffle_ps(ab_low, cd_low, 0xEE);
    to[2 * step] = _mm512_shuffle_ps(ab_high, cd_high, 0x44);
    to[3 * step] = _mm512_shuffle_ps(ab_high, cd_high, 0xEE);
  }
};

template <>
struct Lanes<double> : Avx512Lanes<double> {
  using Mask = __mmask8;

  static KERNSTAMP_INLINE V abs(V value) { return _mm512_andnot_pd(splat(-0.0), value); }
  static KERNSTAMP_INLINE V sqrt(V value) { return _mm512_sqrt_pd(value); }
  static KERNSTAMP_INLINE V max(V a, V b) { return _mm512_max_pd(a, b); }
  static KERNSTAMP_INLINE Mask greater(V a, V b) { return _mm512_cmp_pd_mask(a, b, _CMP_GT_OQ); }
  static KERNSTAMP_INLINE Mask equal(V a, V b) { return _mm512_cmp_pd_mask(a, b, _CMP_EQ_OQ); }
  static KERNSTAMP_INLINE Mask both(Mask a, Mask b) { return a & b; }
  static KERNSTAMP_INLINE unsigned lanes_in(Mask mask) { return mask; }
  static KERNSTAMP_INLINE V select(Mask mask, V yes, V no) {
    return _mm512_mask_blend_pd(mask, no, yes);
  }
  static KERNSTAMP_INLINE V add_product(V to, V a, V b) { return _mm512_fmadd_pd(a, b, to); }
  static KERNSTAMP_INLINE V sub_product(V from, V a, V b) { return _mm512_fnmadd_pd(a, b, from); }
  template <int kLane>
  static KERNSTAMP_INLINE V with_lane(V value, V from) {
    return select(1U << kLane, from, value);
  }

  static constexpr int kChunk = 2;
  static KERNSTAMP_INLINE void load_chunk(const double* at, const std::int64_t* lanes, V* to,
                                          std::int64_t step) {
    const auto even = V(load_quarters(at, lanes, 2));
    const auto odd = V(load_quarters(at, lanes + 1, 2));
    to[0] = _mm512_unpacklo_pd(even, odd);
    to[step] = _mm512_unpackhi_pd(even, odd);
  }
  static KERNSTAMP_INLINE void store_chunk(double* at, const std::int64_t* lanes, const V* from,
                                           std::int64_t step) {
    store_quarters(at, lanes, 2, __m512(_mm512_unpacklo_pd(from[0], from[step])));
    store_quarters(at, lanes + 1, 2, __m512(_mm512_unpackhi_pd(from[0], from[step])));
  }
};

}  // namespace
}  // namespace kernstamp::simd
