// How AVX2 kernels read each table format. A row is a run of units (a float, or a byte of codes),
// and a block is 8 units. Everything has internal linkage and uses no library function, or the
// linker could hand an AVX2 copy to a caller on an older CPU.
#pragma once

#include <immintrin.h>

#include <cstdint>

#define KERNSTAMP_INLINE inline __attribute__((always_inline))

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

using Bytes = const std::uint8_t*;

template <class T>
KERNSTAMP_INLINE T read(Bytes at) {
  T value;
  __builtin_memcpy(&value, at, sizeof value);
  return value;
}

// 1 to 8 bytes, by two loads that may overlap, so that nothing past them is touched.
KERNSTAMP_INLINE std::uint64_t read_part(Bytes at, std::int64_t count) {
  const auto shift = static_cast<unsigned>(8 * count);
  if (count >= 4) {
    return read<std::uint32_t>(at) | std::uint64_t{read<std::uint32_t>(at + count - 4)}
                                         << (shift - 32);
  }
  if (count == 1) return at[0];
  return read<std::uint16_t>(at) | std::uint64_t{at[count - 1]} << (shift - 8);
}

// 1 to 16 bytes.
KERNSTAMP_INLINE __m128i read_part_128(Bytes at, std::int64_t count) {
  const bool two = count > 8;
  return _mm_set_epi64x(two ? static_cast<long long>(read_part(at + 8, count - 8)) : 0,
                        static_cast<long long>(read_part(at, two ? 8 : count)));
}

// A mask of the first `count` lanes, for any count.
KERNSTAMP_INLINE __m256i first_lanes(std::int64_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(count)),
                            _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// A row's scale in every lane, and its bias in at least the odd ones.
struct Pair {
  __m256 scale;
  __m256 odd_bias;
};

struct NoPairs {
  static constexpr int kBytes = 0;
  static KERNSTAMP_INLINE __m256 spread(__m256 odd_bias) { return odd_bias; }
};

struct FloatPairs {
  static constexpr int kBytes = 8;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    return {_mm256_set1_ps(detail::read<float>(at)), _mm256_set1_ps(detail::read<float>(at + 4))};
  }
  static KERNSTAMP_INLINE __m256 spread(__m256 odd_bias) { return odd_bias; }
  // Adding 1 to an exponent of all ones carries into the sign.
  static KERNSTAMP_INLINE bool is_finite(Bytes at) {
    const std::uint64_t exponents = detail::read<std::uint64_t>(at) & 0x7F800000'7F800000U;
    return ((exponents + 0x00800000'00800000U) & 0x80000000'80000000U) == 0;
  }
};

struct HalfPairs {
  static constexpr int kBytes = 4;
  static KERNSTAMP_INLINE Pair read(Bytes at) {
    // Copied as a float, since GCC then broadcasts it straight from memory.
    const __m256 both = _mm256_cvtph_ps(_mm_castps_si128(_mm_set1_ps(detail::read<float>(at))));
    return {_mm256_moveldup_ps(both), both};
  }
  static KERNSTAMP_INLINE __m256 spread(__m256 odd_bias) { return _mm256_movehdup_ps(odd_bias); }
  static KERNSTAMP_INLINE bool is_finite(Bytes at) {
    return (((detail::read<std::uint32_t>(at) & 0x7C00'7C00U) + 0x0400'0400U) & 0x8000'8000U) == 0;
  }
};

struct Floats {
  using Pairs = NoPairs;
  static constexpr bool kFused = false;
  static constexpr bool kAddsByFma = false;
  static constexpr int kUnitColumns = 1;
};

struct F32 : Floats {
  static constexpr int kUnitBytes = 4;
  static KERNSTAMP_INLINE __m256 block(Bytes at) { return read<__m256>(at); }
  static KERNSTAMP_INLINE __m256 part(Bytes at, std::int64_t units) {
    const bool two = units > 4;
    return _mm256_castsi256_ps(
        _mm256_set_m128i(two ? read_part_128(at + 16, 4 * units - 16) : _mm_setzero_si128(),
                         read_part_128(at, two ? 16 : 4 * units)));
  }
};

struct F16 : Floats {
  // On AMD's cores the conversion shares its pipes with addition, but not with FMA.
  static constexpr bool kAddsByFma = true;
  static constexpr int kUnitBytes = 2;
  static KERNSTAMP_INLINE __m256 block(Bytes at) { return _mm256_cvtph_ps(read<__m128i>(at)); }
  static KERNSTAMP_INLINE __m256 part(Bytes at, std::int64_t units) {
    return _mm256_cvtph_ps(read_part_128(at, 2 * units));
  }
};

struct BF16 : Floats {
  static constexpr int kUnitBytes = 2;
  static KERNSTAMP_INLINE __m256 widen(__m128i halves) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
  }
  static KERNSTAMP_INLINE __m256 block(Bytes at) { return widen(read<__m128i>(at)); }
  static KERNSTAMP_INLINE __m256 part(Bytes at, std::int64_t units) {
    return widen(read_part_128(at, 2 * units));
  }
};

template <int Bits, bool Fused, class OwnPairs>
struct Codes {
  using Pairs = OwnPairs;
  static constexpr bool kAddsByFma = false;
  static constexpr bool kFused = Fused;
  static constexpr int kUnitBytes = 1;
  static constexpr int kUnitColumns = 8 / Bits;

  // One byte in each lane.
  static KERNSTAMP_INLINE __m256i block(Bytes at) {
    return _mm256_cvtepu8_epi32(_mm_loadu_si64(at));
  }
  static KERNSTAMP_INLINE __m256i part(Bytes at, std::int64_t units) {
    return _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(static_cast<long long>(read_part(at, units))));
  }

  // The same field of each byte. The fields are put in column order once a bag, not once a row.
  template <int Field>
  static KERNSTAMP_INLINE __m256 field(__m256i bytes) {
    if constexpr (Field > 0) bytes = _mm256_srli_epi32(bytes, Field * Bits);
    if constexpr (Field < kUnitColumns - 1) {
      bytes = _mm256_and_si256(bytes, _mm256_set1_epi32((1 << Bits) - 1));
    }
    return _mm256_cvtepi32_ps(bytes);
  }
};

using U8 = Codes<8, false, FloatPairs>;
using U8Rowwise = Codes<8, true, FloatPairs>;
using U4Rowwise = Codes<4, true, HalfPairs>;
using U2Rowwise = Codes<2, true, HalfPairs>;

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
