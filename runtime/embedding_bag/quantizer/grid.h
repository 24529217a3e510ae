// Chooses the scale and bias of a span of floats by its format's own rule, and stores them.
#pragma once

#include "embedding_bag/format.h"
#include "kernstamp/detail/embedding_bag/quantizer.h"

namespace kernstamp::embedding_bag::detail {

Codebook codebook_of(const Format& format);

// Sets each span's grid. Returns the number of the first that the format cannot hold, or the count.
std::int64_t choose_grids(const Codebook& book, const Spans& spans, const Extremes* extremes,
                          Grid* grids);

// This rounds a scale and a bias to what the format stores.
Grid stored(const Format& format, double scale, double bias);
bool can_store(const Format& format, Grid grid);

void write_pairs(const Format& format, const Grid* grids, std::int64_t count, std::uint8_t* pairs,
                 std::int64_t stride);

// Every size from this on rounds to infinity in a table of floats.
float overflow_of(const Format& format);

}  // namespace kernstamp::embedding_bag::detail
