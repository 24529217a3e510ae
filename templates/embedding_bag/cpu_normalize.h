// How a CPU embedding-bag kernel scales pooled rows to a Euclidean length of 1.
#pragma once

#include "templates/embedding_bag/cpu_output.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// A run is short enough to be summed in f32, and its four sums hide the latency of an FMA.
KERNSTAMP_INLINE float squares_of_run(const float* values, std::int64_t count) {
  Vector sums[4] = {};
  std::int64_t at = 0;
#pragma GCC unroll 1
  for (; at + 4 * kBlock <= count; at += 4 * kBlock) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const Vector x = Floats::load(values + at + i * kBlock);
      sums[i] = Floats::add_product(sums[i], x, x);
    }
  }
#pragma GCC unroll 1
  for (; at + kBlock <= count; at += kBlock) {
    const Vector x = Floats::load(values + at);
    sums[0] = Floats::add_product(sums[0], x, x);
  }
  float rest = 0;
#pragma GCC unroll 1
  for (; at < count; ++at) rest += values[at] * values[at];
  return Floats::sum((sums[0] + sums[1]) + (sums[2] + sums[3])) + rest;
}

KERNSTAMP_INLINE float squares_of(const float* row, std::int64_t dim) {
  constexpr std::int64_t kRun = 1024;
  double squares = 0;
#pragma GCC unroll 1
  for (std::int64_t at = 0; at < dim; at += kRun) {
    squares += squares_of_run(row + at, dim - at < kRun ? dim - at : kRun);
  }
  return static_cast<float>(squares);
}

// The last block is read first, since it overlaps the one before.
KERNSTAMP_INLINE void scale(float* row, std::int64_t dim, float factor) {
  if (dim < kBlock) {
#pragma GCC unroll 1
    for (std::int64_t at = 0; at < dim; ++at) row[at] *= factor;
    return;
  }
  const Vector last = Floats::load(row + dim - kBlock) * factor;
#pragma GCC unroll 4
  for (std::int64_t at = 0; at < dim - kBlock; at += kBlock) {
    Floats::store(row + at, Floats::load(row + at) * factor);
  }
  Floats::store(row + dim - kBlock, last);
}

// Where squares may have underflowed or overflowed, the row is first scaled by a power of two. That
// brings the squares of any finite row within range, so what is left is zeros, or else not finite.
KERNSTAMP_INLINE void normalize_row(float* row, std::int64_t dim) {
#pragma GCC unroll 1
  for (int pass = 0; pass < 2; ++pass) {
    const float squares = squares_of(row, dim);
    const bool last = pass == 1 || (squares >= 0x1p-60F && squares < __builtin_inff());
    if (last && squares == 0) return;
    const float length = Floats::lane(Floats::sqrt(Floats::splat(squares + squares * 0)), 0);
    scale(row, dim, last ? 1 / length : squares < 1 ? 0x1p90F : 0x1p-80F);
    if (last) return;
  }
}

// See CpuEntry::normalize.
inline void normalize(const Call& call, FloatRows rows, std::uint8_t* out) {
  for (std::int64_t i = 0; i < rows.count; ++i) {
    auto* const row = reinterpret_cast<float*>(rows.first + i * rows.stride);
    normalize_row(row, call.dim);
    if (call.element != Element::f32) {
      finish(row, call.dim, 1, call.element, out + i * call.out_stride);
    }
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
