// Takes a bag's weights, which kernels read as float32.
#pragma once

#include "call.h"

namespace kernstamp::python {

// `ndim` is 1, or 2 for a matrix whose rows are then read in turn. The view lasts as long as the
// call.
View<const float> take_weights(Call& call, const char* name, nb::handle value,
                               std::size_t ndim = 1);

}  // namespace kernstamp::python
