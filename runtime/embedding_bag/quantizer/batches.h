// Packs spans of floats a batch at a time: their extremes, then their grids, and then their codes.
// A batch stays in the first-level cache meanwhile, and no span waits for another's divisions.
#pragma once

#include "embedding_bag/quantizer/grid.h"

namespace kernstamp::embedding_bag::detail {

// The first span's codes and pair go here, as a RowReader takes them.
struct Destination {
  std::uint8_t* codes;  // If it is null, nothing is written.
  std::int64_t stride;
  std::uint8_t* pairs;
  std::int64_t pair_stride;
};

// Returns the quickest loops that this CPU has for spans of so many columns. All give the same
// bytes.
const Quantizer& quantizer_for(std::int64_t columns);

class SpanPacker {
 public:
  SpanPacker(const Format& format, std::int64_t columns, bool search);

  // So many spans make a batch.
  [[nodiscard]] std::int64_t batch() const { return batch_; }
  // Returns the number of the first span that the format cannot hold, or else their count.
  [[nodiscard]] std::int64_t pack(const Spans& spans, const Destination& to) const;

 private:
  void write(Rounding rounding, const Spans& spans, const Grid* grids, const Destination& to) const;
  void improve(Spans span, Extremes extremes, Grid usual, const Destination& to) const;

  const Quantizer& loops_;
  Codebook book_;
  std::int64_t batch_;
  bool search_;
};

}  // namespace kernstamp::embedding_bag::detail
