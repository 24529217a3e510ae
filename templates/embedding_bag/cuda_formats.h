// How CUDA kernels turn the 32-bit words of a row into floats.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernstamp/detail/embedding_bag/encoding.h"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// A format has these, unless it says otherwise.
template <int Bits>
struct Unscaled {
  static constexpr int kBits = Bits;
  static constexpr int kPairBytes = 0;
  static constexpr bool kHasBias = false;
  static constexpr bool kF32Pair = false;  // In a row that has its scale first, it is of f16s.
  static constexpr bool kOwnPair = false;  // It has `scale` and `bias`, which read its pair.
  static constexpr int kBlock = 0;         // So many columns share a pair; 0 for a row.
  static constexpr bool kHalves = false;
  static constexpr unsigned kCodesAt = 0;  // in a block
};

// The compiler learns nothing of these bits, so it cannot spread one mask over each of their uses.
__device__ __forceinline__ std::uint32_t opaque(std::uint32_t word) {
#ifdef __CUDA_ARCH__
  asm("" : "+r"(word));
#endif
  return word;
}

struct F32 : Unscaled<32> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return float_with(word);
  }
};

struct F16 : Unscaled<16> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return __half2float(__ushort_as_half(static_cast<unsigned short>(word >> (16 * Field))));
  }
};

struct BF16 : Unscaled<16> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return float_with(Field == 0 ? word << 16 : word & 0xFFFF0000U);
  }
};

// A code is worth (code ^ Flip) - Offset.
template <int Bits, unsigned Flip, int Offset>
struct Integers : Unscaled<Bits> {
  // The GPU converts integers at an eighth of its adding rate. So the code is left where it lies,
  // under the exponent that makes its lowest bit worth 1, and that float's leading 1 is subtracted.
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    constexpr int kShift = Field * Bits % 16;  // the upper half moves down into the mantissa
    constexpr std::uint32_t kMask = ((1U << Bits) - 1) << kShift;
    constexpr std::uint32_t kExponent = (127U + 23U - kShift) << 23;
    constexpr std::uint32_t kFlipped = kExponent | Flip << kShift;
    if constexpr (Field * Bits >= 16) word >>= 16;
    std::uint32_t bits = (word & kMask) ^ kFlipped;
#ifdef __CUDA_ARCH__
    // One instruction; left to itself the compiler makes two.
    asm("lop3.b32 %0, %1, %2, %3, 0x6A;" : "=r"(bits) : "r"(word), "n"(kMask), "r"(kFlipped));
#endif
    return float_with(bits) - (float_with(kExponent) + Offset);
  }
};

// Each nibble of `picks` must be under 8. __byte_perm spends an instruction to make sure of that.
__device__ __forceinline__ std::uint32_t pick_bytes(std::uint32_t first, std::uint32_t last,
                                                    std::uint32_t picks) {
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(first) : "r"(last), "r"(picks));
  return first;
#else
  return __byte_perm(first, last, picks);
#endif
}

// Each byte is the upper half of an f16.
struct E5M2 : Unscaled<8> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return F16::field<Field % 2>(pick_bytes(word, 0, Field < 2 ? 0x1404 : 0x3424));
  }
};

struct E4M3 : Unscaled<8> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
#if __CUDA_ARCH__ >= 890
    std::uint32_t halves = 0;
    const auto two = static_cast<unsigned short>(word >> Field / 2 * 16);
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(two));
    return F16::field<Field % 2>(halves);
#else
    // An f16 with the same fields is worth a 256th. Only NaN carries into its top exponent bit.
    const std::uint32_t two = Field % 2 == 1 ? word : word << 8;
    const std::uint32_t sizes = two >> 1 & 0x3F803F80U;
    const std::uint32_t nans = (sizes + 0x00800080U) & 0x40004000U;
    return F16::field<Field / 2>((two & 0x80008000U) | sizes | nans) * 256;
#endif
  }
};

// A nibble is a sign, and three bits that pick one of these eight E5M2s.
template <std::uint32_t First, std::uint32_t Last>
struct Mirrored : Unscaled<4> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    // Blocks are flat, so z is 0. It keeps First in a register, which is otherwise set for each
    // use.
    const std::uint32_t first = First | threadIdx.z;
    const std::uint32_t picks = opaque(word & 0x77777777U);
    const std::uint32_t sizes = pick_bytes(first, Last, Field < 4 ? picks : picks >> 16);
    const std::uint32_t signs = pick_bytes(word << 4, word, Field < 4 ? 0x5140 : 0x7362);
    return E5M2::field<Field % 4>(sizes | (signs & 0x80808080U));
  }
};

template <std::uint32_t... Values>
__device__ const std::uint32_t kListed[] = {Values...};

// These are the bits of each code's value.
template <int Bits, std::uint32_t... Values>
struct Listed : Unscaled<Bits> {
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return float_with(__ldg(kListed<Values...> + (word >> Field * Bits & ((1U << Bits) - 1))));
  }
};

// These are torch's rows.
template <int Bits, int PairBytes>
struct Codes : Integers<Bits, 0, 0> {
  static constexpr int kPairBytes = PairBytes;
  static constexpr bool kHasBias = true;
  static constexpr bool kF32Pair = PairBytes == 8;
};

// `Code` decodes to a `Factor`th of the values.
template <class Code, Real Scale, Real Bias, int Factor, int Block = 0, bool PairFirst = false,
          bool Halves = false>
struct Scaled : Code {
  static constexpr int kPairBytes = size_of(Scale) + size_of(Bias);
  static constexpr bool kHasBias = Bias != Real::none;
  static constexpr bool kOwnPair = true;
  static constexpr int kBlock = Block;
  static constexpr bool kHalves = Halves;
  static constexpr unsigned kCodeBytes = Block * Code::kBits / 8;  // of a block
  static constexpr unsigned kBlockBytes = kCodeBytes + kPairBytes;
  static constexpr unsigned kCodesAt = PairFirst ? kPairBytes : 0;
  static constexpr unsigned kPairAt = PairFirst ? 0 : kCodeBytes;

  static __device__ float scale(const std::uint32_t* pair) { return real<Scale>(pair[0]) * Factor; }
  static __device__ float bias(const std::uint32_t* pair) {
    return real<Bias>(Scale == Real::f32 ? pair[1] : __funnelshift_r(pair[0], pair[1], 16));
  }

 private:
  template <Real Type>
  static __device__ float real(std::uint32_t word) {
    if constexpr (Type == Real::none) return -0.0F;
    if constexpr (Type == Real::f16) return F16::field<0>(word);
    if constexpr (Type == Real::bf16) return BF16::field<0>(word);
    if constexpr (Type == Real::f32) return float_with(word);
    // This is half_of_e8m0 without a test: the second product is the greater only for subnormal
    // results.
    const auto byte = static_cast<int>(opaque(word));
    return float_with(max((byte - 1) * 0x800000, (byte + 1) * 0x200000));
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
