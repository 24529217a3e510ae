// The vendor's batched calls as a user would make them, on matrices that they may overwrite.
#pragma once

#include <cstdint>

#include "kernstamp/cuda.h"
#include "kernstamp/solve.h"

namespace kernstamp::bench {

// Seconds for the factor and solve calls alone. `a` is column-major, and `b` becomes x.
template <class T>
double vendor_seconds(const Context& gpu, const cuda::Stream& stream, solve::Method method, int n,
                      View<T> a, View<T> b);

// Seconds for one warm look-up in the handle cache.
double handle_seconds();

}  // namespace kernstamp::bench
