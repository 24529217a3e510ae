// Chooses the scale and bias of a block of floats.
#pragma once

#include "embedding_bag/format.h"
#include "embedding_bag/quantizer/quads.h"

namespace kernstamp::embedding_bag::detail {

// A code stands for its value * scale + bias. An e8m0 scale is halved here, as readers take it.
struct Grid {
  float scale;
  float bias;
  float factor = 0;  // With another library's rounding, this stands in for 1 / scale.
};

struct Extremes {
  float low;
  float high;
  bool finite;  // Otherwise the two mean nothing.
};

Extremes extremes_of(Floats values);

// The quantiser's view of a format that has codes.
struct Codebook {
  explicit Codebook(const Format& of);

  // This is the format's own rule. The grid is not finite if the format cannot hold it.
  [[nodiscard]] Grid grid_for(Floats block, Extremes extremes) const;
  // This rounds a scale and a bias to what the format stores.
  [[nodiscard]] Grid stored(double scale, double bias) const;
  [[nodiscard]] bool holds(Grid grid) const;
  void write(Grid grid, std::uint8_t* pair) const;

  const Format& format;
  float unit;  // With an e8m0 scale the values count double, and this is 2.
  // These are the least and the greatest finite value of a code, times `unit`.
  float lowest;
  float highest;
};

}  // namespace kernstamp::embedding_bag::detail
