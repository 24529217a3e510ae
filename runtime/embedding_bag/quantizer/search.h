// Looks for the scale and bias that leave a span the least squared error.
#pragma once

#include <optional>

#include "embedding_bag/quantizer/grid.h"

namespace kernstamp::embedding_bag::detail {

// There is one span, and `usual` is the format's own choice for it. The result is as the format
// stores it, for rounding to the nearest code. It may be no better.
std::optional<Grid> search_grid(const Quantizer& loops, const Codebook& book, Spans span,
                                Extremes extremes, Grid usual);

}  // namespace kernstamp::embedding_bag::detail
