// How CUDA kernels turn the 32-bit words of a row into floats.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <cstring>

namespace kernstamp::embedding_bag::detail::gpu {

__device__ inline float as_float(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

struct F32 {
  static constexpr int kBits = 32;
  static constexpr int kPairBytes = 0;
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return as_float(word);
  }
};

struct F16 {
  static constexpr int kBits = 16;
  static constexpr int kPairBytes = 0;
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return __half2float(__ushort_as_half(static_cast<unsigned short>(word >> (16 * Field))));
  }
};

struct BF16 {
  static constexpr int kBits = 16;
  static constexpr int kPairBytes = 0;
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    return as_float(Field == 0 ? word << 16 : word & 0xFFFF0000U);
  }
};

template <int Bits, int PairBytes>
struct Codes {
  static constexpr int kBits = Bits;
  static constexpr int kPairBytes = PairBytes;

  // The GPU converts integers at an eighth of its adding rate. So the code is left where it lies,
  // under the exponent that makes its lowest bit worth 1, and that float's leading 1 is subtracted.
  template <int Field>
  static __device__ float field(std::uint32_t word) {
    constexpr int kShift = Field * Bits % 16;  // the upper half moves down into the mantissa
    constexpr std::uint32_t kMask = ((1U << Bits) - 1) << kShift;
    constexpr std::uint32_t kExponent = (127U + 23U - kShift) << 23;
    if constexpr (Field * Bits >= 16) word >>= 16;
    std::uint32_t bits = (word & kMask) | kExponent;
#ifdef __CUDA_ARCH__
    // One instruction; left to itself the compiler makes two.
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(bits) : "r"(word), "n"(kMask), "r"(kExponent));
#endif
    return as_float(bits) - as_float(kExponent);
  }
};

}  // namespace kernstamp::embedding_bag::detail::gpu
