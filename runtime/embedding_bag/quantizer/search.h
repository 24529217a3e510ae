// Looks for the scale and bias that leave a block the least squared error.
#pragma once

#include "embedding_bag/quantizer/grid.h"

namespace kernstamp::embedding_bag::detail {

// `usual` is the format's own choice. The result is as the format stores it, for rounding to the
// nearest code. It may be no better, or not finite.
Grid search_grid(const Codebook& book, Floats block, Extremes extremes, Grid usual);

}  // namespace kernstamp::embedding_bag::detail
