// Sums each group of entries in affine coordinates, as a tree. An addition then takes 6 products,
// where adding to a bucket takes 10.
//
// All additions of one level of a thread's batch share an inversion, by Montgomery's trick. A pass
// over them multiplies up their denominators, and a pass in the opposite direction finishes them.
// That second pass is also the first of the next level, so each level is written and read once.
#pragma once

#include "templates/msm/cuda_segments.cuh"
#include "templates/msm/invert.h"

#define PREFETCH call_.tuning

namespace kernstamp::msm::detail {
namespace {

// An addition that waits for its inverse. If `first` is already the sum, `second_x` is all ones.
template <class F>
struct PendingSum {
  using Element = typename F::Element;

  Affine<F> first;
  Element second_x;
  Element rise;  // the slope's numerator, times the denominators before this one

  // This multiplies nothing up. It leaves the slope's own numerator in `rise`.
  static __device__ __forceinline__ PendingSum of(const Affine<F>& p, const Affine<F>& q) {
    PendingSum sum = {p, q.x, q.y};
    F::sub(sum.rise, q.y, p.y);
    if (is_infinity(q)) {
      sum.settle();
    } else if (is_infinity(p)) [[unlikely]] {
      sum.first = q;
      sum.settle();
    } else if (equal(p.x, q.x)) [[unlikely]] {
      if (is_zero(sum.rise) && !is_zero(p.y)) {
        tangent_rise<F>(sum.rise, p.x);
      } else {
        sum.first = {};
        sum.settle();
      }
    }
    return sum;
  }

  __device__ __forceinline__ void settle() {
    for (std::uint64_t& word : second_x.w) word = UINT64_MAX;
  }

  [[nodiscard]] __device__ __forceinline__ bool is_settled() const {
    std::uint64_t all = UINT64_MAX;
    for (const std::uint64_t word : second_x.w) all &= word;
    return all == UINT64_MAX;
  }

  // Returns the slope's denominator, which is not zero.
  [[nodiscard]] __device__ __forceinline__ Element run() const {
    Element run;
    F::sub(run, second_x, first.x);
    if (is_zero(run)) [[unlikely]] {
      F::add(run, first.y, first.y);
    }
    return run;
  }

  // `inverse` is that of the denominators up to this one, and loses this one.
  __device__ __forceinline__ Affine<F> finish(Element& inverse) const {
    if (is_settled()) return first;
    Element slope;
    F::mul(slope, rise, inverse);
    F::mul(inverse, inverse, run());
    return along_slope(first, second_x, slope);
  }
};

// Level 0 adds entries in pairs, level 1 those sums in pairs, and so on. Sum i of level k waits in
// slot i 2^(k - 1) of the thread's memory, over a sum that it was made from. Level 0 keeps only its
// running products there, and reads its bases again.
template <class F>
class AffineBatch {
  using Element = typename F::Element;
  using Pending = PendingSum<F>;

 public:
  __device__ __forceinline__ AffineBatch(const AccumulateCall& call, std::uint32_t thread,
                                         std::uint32_t first_group, std::uint32_t groups)
      : call_(call),
        first_group_(first_group),
        groups_(groups),
        entries_(call.sorted.entries + (first_group << call.sorted.levels)) {
    // The lanes of a warp interleave their memory.
    const std::size_t vectors =
        (call.batch << call.sorted.levels) * sizeof(Element) / sizeof(uint4);
    slots_ = static_cast<uint4*>(call.pairs) + thread / kLanes * kLanes * vectors + thread % kLanes;
  }

  __device__ __forceinline__ void add_to(SegmentSum<F>& sum) {
    const int top = call_.sorted.levels - 1;
    multiply_up_bases();
    rise_from(0, [&](std::uint32_t i) { return pair_of_bases(i); });
    for (int level = 1; level < top; ++level) {
      rise_from(level, [&](std::uint32_t i) { return waiting(level, i); });
    }
    Element inverse = Inverter<F>::invert(product_);
    sum.restore();
    for (std::uint32_t i = 0; i < groups_; ++i) {
      sum.add(first_group_ + i, waiting(top, i).finish(inverse));
    }
    sum.save();
  }

 private:
  static constexpr unsigned kSlotElements = sizeof(Pending) / sizeof(Element);

  [[nodiscard]] __device__ __forceinline__ std::uint32_t sums_at(int level) const {
    return groups_ << (call_.sorted.levels - 1 - level);
  }

  // Returns the sum that is finished at this step. The top level is finished in rising order.
  [[nodiscard]] __device__ __forceinline__ std::uint32_t finished_at(int level,
                                                                     std::uint32_t step) const {
    return (call_.sorted.levels - level) % 2 != 0 ? step : sums_at(level) - 1 - step;
  }

  [[nodiscard]] __device__ __forceinline__ Pending waiting(int level, std::uint32_t i) const {
    return load<Pending, kLanes>(slots_, i << (level - 1));
  }

  [[nodiscard]] __device__ __forceinline__ uint2 entries_of(std::uint32_t pair) const {
    return reinterpret_cast<const uint2*>(entries_)[pair];
  }

  static __device__ __forceinline__ std::uint32_t place_of_product(std::uint32_t pair) {
    return pair / 2 * kSlotElements + pair % 2;
  }

  // Padding comes last in a group, so a pair that begins with it has nothing else.
  [[nodiscard]] __device__ __forceinline__ Pending pending_of(uint2 entries) const {
    return Pending::of(entries.x != kPadding ? point_of<F>(call_, entries.x) : Affine<F>{},
                       entries.y != kPadding ? point_of<F>(call_, entries.y) : Affine<F>{});
  }

  // Two different x that are not zero give a denominator, with no need of y.
  __device__ __forceinline__ void multiply_up_bases() {
    product_ = F::one();
    uint2 entries = entries_of(finished_at(0, sums_at(0) - 1));
    for (std::uint32_t step = sums_at(0); step-- > 0;) {
      const uint2 own = entries;
      if (step != 0) entries = entries_of(finished_at(0, step - 1));
      if (own.y == kPadding) continue;
      const auto first = load<Element>(base_of<F>(call_, own.x), 0);
      const auto second = load<Element>(base_of<F>(call_, own.y), 0);
      if ((PREFETCH & 2) && entries.y != kPadding) {
        prefetch_line(base_of<F>(call_, entries.x));
        prefetch_line(base_of<F>(call_, entries.y));
      }
      Element run;
      F::sub(run, second, first);
      if (is_zero(run) || is_zero(first) || is_zero(second)) [[unlikely]] {
        const Pending sum = pending_of(own);
        if (sum.is_settled()) continue;
        run = sum.run();
      }
      store<kLanes>(slots_, place_of_product(finished_at(0, step)), product_);
      F::mul(product_, product_, run);
    }
  }

  [[nodiscard]] __device__ __forceinline__ Pending pair_of_bases(std::uint32_t pair) const {
    Pending sum = pending_of(entries_of(pair));
    if (PREFETCH & 1) {
      const std::uint32_t next = call_.sorted.levels % 2 != 0 ? pair + 1 : pair - 1;
      if (next < sums_at(0)) {
        const uint2 entries = entries_of(next);
        if (entries.x != kPadding) prefetch_base<F>(call_, entries.x);
        if (entries.y != kPadding) prefetch_base<F>(call_, entries.y);
      }
    }
    if (!sum.is_settled()) {
      F::mul(sum.rise, sum.rise, load<Element, kLanes>(slots_, place_of_product(pair)));
    }
    return sum;
  }

  // Finishes the sums of a level, which `pending(i)` gives, and begins those of the next.
  template <class Source>
  __device__ __forceinline__ void rise_from(int level, const Source& pending) {
    Element inverse = Inverter<F>::invert(product_);
    product_ = F::one();
    Affine<F> held = {};
#pragma unroll 1
    for (std::uint32_t step = 0; step < sums_at(level); ++step) {
      const std::uint32_t i = finished_at(level, step);
      const Affine<F> point = pending(i).finish(inverse);
      if (step % 2 == 0) {
        held = point;
        continue;
      }
      Pending sum = Pending::of(held, point);
      if (!sum.is_settled()) {
        F::mul(sum.rise, sum.rise, product_);
        F::mul(product_, product_, sum.run());
      }
      store<kLanes>(slots_, i / 2 << level, sum);
    }
  }

  const AccumulateCall& call_;
  std::uint32_t first_group_;
  std::uint32_t groups_;
  const std::uint32_t* entries_;
  uint4* slots_;
  Element product_ = {};
};

// A group has two levels or more.
template <class F, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    add_groups_kernel(const __grid_constant__ AccumulateCall call) {
  const auto thread = static_cast<std::uint32_t>(thread_number());
  const Segments segments(call);
  if (!segments.has(thread)) return;
  const std::uint32_t end = segments.end(thread);
  std::uint32_t group = segments.begin(thread);
  SegmentSum<F> sum(call, thread, group);
  sum.save();
  // The first pass of a batch waits for memory, and the last for the multiplier. First batches of
  // different lengths keep the blocks of a multiprocessor in different passes.
  const std::uint32_t turn = call.tuning & 4 ? 0 : blockIdx.x * kBlocks / gridDim.x;
  const std::uint32_t whole = min(call.batch, end - group);
  for (std::uint32_t size = whole - whole * turn / kBlocks; group < end;) {
    AffineBatch<F>(call, thread, group, size).add_to(sum);
    group += size;
    size = min(whole, end - group);
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
