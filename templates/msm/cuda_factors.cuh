// Montgomery's trick makes products that serve only as factors of further products. Where five
// moduli p fit in the limbs, these need not be below p, and a GPU's field has cheaper ways to them:
//
//   loose_mul(out, a, b)     a b / R, below p + a b / R
//   shift_down(out, b)       b / sqrt(R), below p + b / sqrt(R)
//   split_mul(out, a, b, c)  a b / R, below p + c + a b / R, where c is b shifted down
//   tighten(out, a)          a, below 2 p, where a is below 4 p
//
// The first three may pass these bounds by p / 2^31. In all of them, b is below about 5 p / 2.
// That bound holds along a chain, whose every a is below p. mul and sqr take factors below 2 p.
#pragma once

#include "templates/msm/cuda_memory.cuh"
#include "templates/msm/invert.h"

namespace kernstamp::msm::detail {
namespace {

// Two products with this factor take three halves of a reduction, where they would take four.
template <class F>
class SharedFactor {
  using Element = typename F::Element;

 public:
  __device__ __forceinline__ explicit SharedFactor(const Element& factor) : factor_(factor) {
    F::shift_down(shifted_, factor);
  }

  [[nodiscard]] __device__ __forceinline__ Element times(Element a) const {
    F::split_mul(a, a, factor_, shifted_);
    return a;
  }

 private:
  Element factor_;
  Element shifted_;
};

// Every thread of the block gets the inverse of its own factor. The warp `worker` inverts them all,
// with one inversion a lane.
template <class F>
__device__ __attribute__((noinline)) typename F::Element invert_together(typename F::Element own,
                                                                         unsigned worker) {
  using Element = typename F::Element;
  constexpr unsigned kWarps = kThreads / kLanes;
  __shared__ uint4 memory[2 * kWarps * sizeof(Element) / sizeof(uint4)][kLanes];
  uint4* const column = &memory[0][threadIdx.x % kLanes];
  const unsigned warp = threadIdx.x / kLanes;
  store<kLanes>(column, warp, own);
  __syncthreads();
  if (warp == worker % kWarps) {
    Element product = load<Element, kLanes>(column, 0);
#pragma unroll 1
    for (unsigned i = 1; i < kWarps; ++i) {
      store<kLanes>(column, kWarps + i, product);
      F::loose_mul(product, product, load<Element, kLanes>(column, i));
    }
    product = Inverter<F>::invert(product);
#pragma unroll 1
    for (unsigned i = kWarps - 1; i != 0; --i) {
      const SharedFactor<F> inverse(product);
      F::tighten(product, inverse.times(load<Element, kLanes>(column, i)));
      F::tighten(own, inverse.times(load<Element, kLanes>(column, kWarps + i)));
      store<kLanes>(column, i, own);
    }
    store<kLanes>(column, 0, product);
  }
  __syncthreads();
  return load<Element, kLanes>(column, warp);
}

}  // namespace
}  // namespace kernstamp::msm::detail
