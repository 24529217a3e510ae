// What the quantiser's loops are given. Each CPU target has its own loops.
#pragma once

#include <cstdint>

#include "kernstamp/detail/embedding_bag/format.h"

namespace kernstamp::embedding_bag::detail {

// These are runs of floats that each get a scale and a bias of their own: rows, or blocks of a row.
struct Spans {
  const float* first;
  std::int64_t stride;  // in floats
  std::int64_t count;
  std::int64_t columns;
  std::int64_t ahead;  // While floats are encoded, those so many further on are prefetched.
};

struct Extremes {
  float low;
  float high;  // It is NaN if any value is not finite.
};

// A code stands for its value * scale + bias. An e8m0 scale is halved here, as readers take it.
struct Grid {
  float scale;
  float bias;
  float factor = 0;  // With another library's rounding, this stands in for 1 / scale.
};

// This is what the quantiser needs to know of a format's codes.
struct Codebook {
  const Format& format;
  float unit;  // With an e8m0 scale the values count double, and this is 2.
  // These are the least and the greatest finite value of a code, times `unit`.
  float lowest;
  float highest;
};

// Each value of a span has the nearest code's value q, less that of the middle code if there is a
// bias, and a residual r in steps of the grid. Sums of the values themselves would cancel.
struct Moments {
  double q, r, qq, qr, rr;
};

struct Quantizer {
  // Shorter spans take less time with narrower vectors.
  std::int64_t least_columns;
  void (*find_extremes)(const Spans& spans, Extremes* out);
  // This writes each span's codes, or its f16s or bf16s, `stride` bytes after those of the last.
  void (*encode)(const Codebook& book, Rounding rounding, const Spans& spans, const Grid* grids,
                 std::uint8_t* out, std::int64_t stride);
  // `factor` is 1 over the scale of the codes' own values, whatever their unit.
  Moments (*measure)(const Codebook& book, const float* values, std::int64_t count, float bias,
                     float factor);
  // This reads f16s or bf16s at any address.
  void (*widen)(Meaning from, const std::uint8_t* halves, std::int64_t count, float* out);
};

}  // namespace kernstamp::embedding_bag::detail
