// `L` is the vector layer's Lanes, or OneLane for a CUDA thread.
#pragma once

#include "templates/simd/scalar.h"

template <class L>
struct Modulo {
  using V = typename L::V;
  V prime;

  // This takes numbers below twice the prime. A difference that wraps is the larger.
  KERNSTAMP_INLINE V reduce(V x) const { return L::min(x, x - prime); }
  KERNSTAMP_INLINE V times(V x, V root, V quotient) const {
    return reduce(x * root - L::multiply_high(x, quotient) * prime);
  }
  KERNSTAMP_INLINE void butterfly(V& a, V& b, V root, V quotient) const {
    const V sum = reduce(a + b);
    b = times(a - b + prime, root, quotient);
    a = sum;
  }
};
