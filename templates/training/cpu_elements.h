// How CPU kernels load and store a row's elements. A `count` marks a tail of fewer than a vector.
#pragma once

#include <cstdint>

#include "kernstamp/detail/training/call.h"
#include "templates/training/rounding.h"

namespace kernstamp::training::detail {
namespace {

constexpr std::int64_t kWidth = Floats::kWidth;

template <Element kElement>
constexpr std::int64_t kBytes = kElement == Element::f32 ? 4 : 2;

// The scalar target has no instruction for this.
KERNSTAMP_INLINE std::uint16_t to_f16(float value) {
  const auto bits = simd::read<std::uint32_t>(&value);
  const std::uint32_t size = bits & 0x7FFFFFFFU;
  const float subnormal = ::fabsf(value) + 0.5F;  // The sum's last place is worth 2^-24.
  const std::uint32_t half = size > 0x7F800000U    ? 0x7E00
                             : size >= 0x47800000U ? 0x7C00
                             : size < 0x38800000U
                                 ? simd::read<std::uint32_t>(&subnormal) - 0x3F000000U
                                 : (size - 0x38000000U + 0xFFF + (size >> 13 & 1)) >> 13;
  return static_cast<std::uint16_t>(half | (bits >> 16 & 0x8000U));
}

template <Element kElement, class Reals = Floats, class Halves = Words>
KERNSTAMP_INLINE Vector load(const void* row, std::int64_t column, auto... count) {
  const auto* at = static_cast<const std::uint8_t*>(row) + column * kBytes<kElement>;
  if constexpr (kElement == Element::f32) {
    return Reals::load(at, count...);
  } else if constexpr (Reals::kWidth == 1) {
    const std::uint32_t half = simd::read<std::uint16_t>(at);
    return kElement == Element::f16 ? Reals::splat(embedding_bag::detail::from_f16(half))
                                    : floats_of(Halves::splat(half << 16));
  } else if constexpr (kElement == Element::f16) {
    return Reals::load_f16(at, count...);
  } else {
    return floats_of(Halves::load_u16(at, count...) << 16);
  }
}

// This rounds to the nearest f16, but cuts off what bf16 cannot hold.
template <Element kElement, class Reals = Floats, class Halves = Words>
KERNSTAMP_INLINE void store(void* row, std::int64_t column, Vector values, auto... count) {
  auto* at = static_cast<std::uint8_t*>(row) + column * kBytes<kElement>;
  if constexpr (kElement == Element::f32 && sizeof...(count) != 0) {
    Reals::store(reinterpret_cast<float*>(at), values, count...);
  } else if constexpr (kElement == Element::f32) {
    Reals::store(at, values);
  } else if constexpr (sizeof...(count) != 0) {
    std::uint8_t whole[sizeof(Vector)];
    store<kElement>(whole, 0, values);
    for (std::int64_t i = 0; i < 2 * (count + ...); i += 2) __builtin_memcpy(at + i, whole + i, 2);
  } else if constexpr (Reals::kWidth == 1) {
    const auto high = static_cast<std::uint16_t>(Halves::lane(bits_of(values), 0) >> 16);
    simd::write(at, kElement == Element::f16 ? to_f16(Reals::lane(values, 0)) : high);
  } else if constexpr (kElement == Element::f16) {
    Reals::store_f16(at, values);
  } else {
    Halves::store_u16(at, bits_of(values) >> 16);
  }
}

// Calls `body(column)` for each whole vector, and `body(column, count)` for a tail.
template <class Body, class Reals = Floats>
KERNSTAMP_INLINE void for_each_vector(std::int64_t from, std::int64_t to, const Body& body) {
  for (; from + kWidth <= to; from += kWidth) body(from);
  if constexpr (Reals::kWidth > 1) {
    if (from < to) body(from, to - from);
  }
}

KERNSTAMP_INLINE Vector without_tail(Vector values) { return values; }
KERNSTAMP_INLINE Vector without_tail(Vector values, std::int64_t count) {
  const Vector lanes = Floats::generate([](int i) { return static_cast<float>(i); });
  return PerElement::if_greater(Floats::splat(static_cast<float>(count)), lanes, values, Vector{});
}

// The first lines are enough, since the processor follows a longer row by itself.
KERNSTAMP_INLINE void prefetch(const void* row, std::int64_t bytes) {
  constexpr std::int64_t kLine = 64, kMostBytes = 1024;
  const auto* first = static_cast<const char*>(row);
  bytes = bytes < kMostBytes ? bytes : kMostBytes;
  for (std::int64_t at = 0; at < bytes; at += kLine) __builtin_prefetch(first + at);
  __builtin_prefetch(first + bytes - 1);
}

}  // namespace
}  // namespace kernstamp::training::detail
