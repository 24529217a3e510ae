// Turns small codes into floats, on any vector target. A target's header may have a quicker way for
// each, as a member of its Lanes<float>. A `count` is of bytes, and zeros stand in for the others.
#pragma once

#include <cstdint>

#include "templates/simd/vector.h"

namespace kernstamp::simd {
namespace {

// This holds at least as many bytes as any of these operations reads.
struct Padded {
  KERNSTAMP_INLINE Padded(const std::uint8_t* at, std::int64_t count) {
    __builtin_memcpy(bytes, at, count);
  }
  std::uint8_t bytes[32] = {};
};

// This takes one signed byte for each lane.
template <class F = Lanes<float>, class U = Lanes<std::uint32_t>>
KERNSTAMP_INLINE typename F::V load_i8(const std::uint8_t* at, auto... count) {
  if constexpr (requires { F::load_i8(at, count...); }) {
    return F::load_i8(at, count...);
  } else {
    return F::convert(U::load_u8(at, count...) ^ 0x80) - 0x80;
  }
}

template <class F = Lanes<float>>
KERNSTAMP_INLINE typename F::V splat_f16(const std::uint8_t* at) {
  if constexpr (requires { F::splat_f16(at); }) {
    return F::splat_f16(at);
  } else {
    const std::uint8_t twice[] = {at[0], at[1], at[0], at[1]};
    return F::splat_f16_pair(twice);
  }
}

template <class F, class Widen>
KERNSTAMP_INLINE typename F::Run load_as_halves(const Padded& from, Widen widen) {
  std::uint16_t halves[32];
  for (int i = 0; i < 32; ++i) halves[i] = widen(from.bytes[i]);
  typename F::Run run;
  for (int i = 0; i < 32 / F::kWidth; ++i) {
    run.of[i] = F::load_f16(reinterpret_cast<const std::uint8_t*>(halves + i * F::kWidth));
  }
  return run;
}

// This takes 32 bytes, and gives 2^-8 times their values. Those are the f16s with the same fields.
template <class F = Lanes<float>>
KERNSTAMP_INLINE typename F::Run load_e4m3(const std::uint8_t* at, std::int64_t count = 32) {
  if constexpr (requires { F::load_e4m3(at, count); }) {
    return F::load_e4m3(at, count);
  } else {
    // The shift leaves a copy of the sign in bit 14, which must be set only for NaN.
    return load_as_halves<F>({at, count}, [](std::uint8_t byte) {
      const auto shifted = static_cast<std::uint16_t>(static_cast<std::int8_t>(byte) * 128);
      return static_cast<std::uint16_t>(shifted ^ ((shifted + 0x80) & 0x4000));
    });
  }
}

// This takes 32 bytes, each the upper half of an f16.
template <class F = Lanes<float>>
KERNSTAMP_INLINE typename F::Run load_e5m2(const std::uint8_t* at, std::int64_t count = 32) {
  if constexpr (requires { F::load_e5m2(at, count); }) {
    return F::load_e5m2(at, count);
  } else {
    return load_as_halves<F>(
        {at, count}, [](std::uint8_t byte) { return static_cast<std::uint16_t>(byte << 8); });
  }
}

// This takes 16 bytes, and gives `Table::kValues` of their low nibbles and then of their high ones.
template <class Table, class F = Lanes<float>>
KERNSTAMP_INLINE typename F::Run look_up_nibbles(const std::uint8_t* at, std::int64_t count = 16) {
  if constexpr (requires { F::template look_up_nibbles<Table>(at, count); }) {
    return F::template look_up_nibbles<Table>(at, count);
  } else {
    const Padded from(at, count);
    float values[32];
    for (int i = 0; i < 32; ++i) values[i] = Table::kValues[from.bytes[i % 16] >> i / 16 * 4 & 15];
    return read<typename F::Run>(values);
  }
}

}  // namespace
}  // namespace kernstamp::simd
