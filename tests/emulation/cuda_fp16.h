// Stands in for CUDA's header; see cuda_runtime.h.
#pragma once

#include "cuda_runtime.h"

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
inline unsigned short __ushort_as_half(unsigned short bits) { return bits; }

inline float __half2float(unsigned short bits) {
  const float size = std::bit_cast<float>((bits & 0x7FFFU) << 13) * 0x1p112F;
  const float special = size == 0x1p16F ? INFINITY : NAN;
  return std::copysign(size < 0x1p16F ? size : special, bits >= 0x8000 ? -1.0F : 1.0F);
}

inline unsigned short __half_as_ushort(unsigned short bits) { return bits; }
inline unsigned short __float2half_rn(float value) {
  return std::bit_cast<unsigned short>(static_cast<_Float16>(value));
}
// NOLINTEND(bugprone-reserved-identifier)
