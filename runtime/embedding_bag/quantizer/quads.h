// The quantiser takes four floats at a time, which every CPU can. It waits for memory at that
// width already, and so needs neither a context nor a kernel for each target.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <span>

namespace kernstamp::embedding_bag::detail {

using Quad = float __attribute__((vector_size(16)));
using QuadBits = std::int32_t __attribute__((vector_size(16)));
using Floats = std::span<const float>;

inline Quad splat(float value) { return value - Quad{}; }

inline Quad quad_at(const float* at) {
  Quad values;
  std::memcpy(&values, at, sizeof values);
  return values;
}

// The last value stands in for those past the end.
inline Quad tail_of(Floats values, std::size_t first) {
  Quad tail = splat(values.back());
  for (std::size_t i = first; i + 1 < values.size(); ++i) tail[i - first] = values[i];
  return tail;
}

// These give b if either is NaN.
inline Quad least(Quad a, Quad b) { return a < b ? a : b; }
inline Quad most(Quad a, Quad b) { return a > b ? a : b; }
inline Quad clamped(Quad value, Quad low, Quad high) { return least(most(value, low), high); }

inline Quad size_of(Quad value) { return Quad(QuadBits(value) & INT32_MAX); }
inline Quad with_sign_of(Quad sign, Quad size) {
  return Quad((QuadBits(sign) & INT32_MIN) | QuadBits(size));
}
inline QuadBits truncated(Quad value) { return __builtin_convertvector(value, QuadBits); }

inline double sum_of(Quad values) { return (values[0] + values[1]) + (values[2] + values[3]); }

// A float with few bits has a sign, `Exponent` bits and `Fraction` bits. These round to the
// nearest, and ties to even. They take sizes that do not overflow it.
template <int Exponent, int Fraction>
struct SmallFloat {
  static constexpr int kExcess = (1 << (Exponent - 1)) - 1;
  static constexpr int kDropped = 23 - Fraction;
  static constexpr std::int32_t kLeastNormal = (128 - kExcess) << 23;

  // Adding this leaves just the bits that are kept.
  static QuadBits rounder(Quad size) {
    const Quad normal = most(size, splat(std::bit_cast<float>(kLeastNormal)));
    return (QuadBits(normal) & 0x7F800000) + (kDropped << 23);
  }
  static Quad rounded(Quad size) { return size + Quad(rounder(size)) - Quad(rounder(size)); }
  // The sum's fraction counts steps, and its exponent says how many came before.
  static QuadBits bits_of(Quad value) {
    const QuadBits added = rounder(size_of(value));
    const QuadBits steps = QuadBits(size_of(value) + Quad(added)) - added;
    const QuadBits before = (added - (kLeastNormal + (kDropped << 23))) >> kDropped;
    constexpr int kSign = Exponent + Fraction;
    return (steps + before) | (QuadBits(value) >> (31 - kSign) & 1 << kSign);
  }
};

}  // namespace kernstamp::embedding_bag::detail
