// How a CPU embedding-bag kernel turns its sums into an output row.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/cpu_decode.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// A load's accumulators hold one field of each byte. They are put in column order here, once a
// bag. A `Partial` load may reach past `count`.
struct Columns {
  float* out;
  std::int64_t count;
  Vector bias;
  bool divides;
  float divisor;

  template <bool Partial = false>
  KERNSTAMP_INLINE void store(std::int64_t column, Vector a) const {
    a += bias;
    if (divides) a /= divisor;
    if (!Partial || column + kBlock <= count) {
      Floats::store(out + column, a);
    } else if (column < count) {
      Floats::store(out + column, a, count - column);
    }
  }

  template <bool Partial = false>
  KERNSTAMP_INLINE void store(std::int64_t column, Vector a, Vector b) const {
    Floats::zip(a, b);
    store<Partial>(column, a);
    store<Partial>(column + kBlock, b);
  }

  template <bool Partial = false>
  KERNSTAMP_INLINE void store(std::int64_t column, Vector a, Vector b, Vector c, Vector d) const {
    Floats::zip(a, c);
    Floats::zip(b, d);
    store<Partial>(column, a, b);
    store<Partial>(column + 2 * kBlock, c, d);
  }
};

// This rounds to nearest, and ties to even.
KERNSTAMP_INLINE Words::V to_bf16(Vector values) {
  const auto bits = Words::V(values);
  const Words::V rounded = (bits + ((bits >> 16 & 1) + 0x7FFF)) >> 16;
  // NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
  const Floats::Mask is_number = Floats::equal(values, values);
  return Words::V(Floats::select(is_number, Vector(rounded), Vector(Words::splat(0x7FC0))));
}

// A mean divides by a bag's count, unless it was staged with a divisor.
KERNSTAMP_INLINE float divisor_of(const float* divisors, std::int64_t bag, std::int64_t count) {
  return divisors != nullptr ? divisors[bag] : static_cast<float>(count);
}

KERNSTAMP_INLINE Vector divided(const float* sums, float divisor) {
  const Vector values = Floats::load(sums);
  return divisor == 1 ? values : divisor == 0 ? Vector{} : values / divisor;
}

KERNSTAMP_INLINE void finish_block(const float* sums, float divisor, Element element,
                                   std::uint8_t* out) {
  const Vector values = divided(sums, divisor);
  if (element == Element::f32) return Floats::store(out, values);
  if (element == Element::f16) return Floats::store_f16(out, values);
  Words::store_u16(out, to_bf16(values));
}

// A mean and 16-bit output come through here, so that one copy serves all of a kernel's tiles. A
// divisor of 0 gives zeros. `sums` can be read for at least a block.
__attribute__((noinline)) void finish(const float* sums, std::int64_t count, float divisor,
                                      Element element, std::uint8_t* out) {
  const std::int64_t bytes = element == Element::f32 ? 4 : 2;
  if (count < kBlock) {
    if (element == Element::f32) {
      return Floats::store(reinterpret_cast<float*>(out), divided(sums, divisor), count);
    }
    std::uint8_t block[sizeof(Vector)];
    finish_block(sums, divisor, element, block);
    for (std::int64_t at = 0; at < count * bytes; at += 2) {
      __builtin_memcpy(out + at, block + at, 2);
    }
    return;
  }
  for (std::int64_t column = 0; column < count - kBlock; column += kBlock) {
    finish_block(sums + column, divisor, element, out + column * bytes);
  }
  finish_block(sums + count - kBlock, divisor, element, out + (count - kBlock) * bytes);
}

// This rounds dense rows of floats into 16-bit output. Where that has no gaps, they are one run.
inline void round_rows(const Call& call, const float* rows, std::int64_t count, std::uint8_t* out) {
  const std::int64_t step = call.out_stride == call.dim * 2 ? count : 1;
  for (std::int64_t i = 0; i < count; i += step) {
    finish(rows + i * call.dim, step * call.dim, 1, call.element, out + i * call.out_stride);
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
