// Sums each group of entries in affine coordinates, as a tree. An addition then takes 6 products,
// where adding to a bucket takes 10.
//
// All additions of one level of a thread's batch share an inversion, by Montgomery's trick. A pass
// over them multiplies up their denominators, and a pass in the opposite direction finishes them.
// That second pass is also the first of the next level, so each level is written and read once.
#pragma once

#include "templates/msm/cuda_factors.cuh"
#include "templates/msm/cuda_segments.cuh"

namespace kernstamp::msm::detail {
namespace {

// Two points are added along their chord, unless one is infinity or they have the same x. The low
// words of their x rule that out for nearly all.
template <class Element>
__device__ __forceinline__ bool surely_have_chord(const Element& x, const Element& other_x) {
  const auto low = static_cast<std::uint32_t>(x.w[0]);
  const auto other = static_cast<std::uint32_t>(other_x.w[0]);
  return low != 0 && other != 0 && low != other;
}

// An addition that waits for its inverse. If `first` is already the sum, `second_x` is all ones.
template <class F>
struct PendingSum {
  using Element = typename F::Element;

  Affine<F> first;
  Element second_x;
  Element rise;  // the slope's numerator, times the denominators before this one

  // Leaves the slope's own numerator in `rise`. Returns false if the sum needs no slope.
  __device__ __forceinline__ bool begin(const Affine<F>& p, const Affine<F>& q) {
    first = p;
    second_x = q.x;
    F::sub(rise, q.y, p.y);
    if (surely_have_chord(p.x, q.x)) [[likely]] {
      return true;
    }
    if (!is_infinity(q)) {
      if (is_infinity(p)) {
        first = q;
      } else if (!equal(p.x, q.x)) {
        return true;
      } else if (is_zero(rise) && !is_zero(p.y)) {
        tangent_rise<F>(rise, p.x);
        return true;
      } else {
        first = {};
      }
    }
    for (std::uint64_t& word : second_x.w) word = UINT64_MAX;
    return false;
  }

  [[nodiscard]] __device__ __forceinline__ bool has_slope() const {
    std::uint64_t all = UINT64_MAX;
    for (const std::uint64_t word : second_x.w) all &= word;
    return all != UINT64_MAX;
  }

  // Returns the slope's denominator, which is not zero.
  [[nodiscard]] __device__ __forceinline__ Element run() const {
    Element run;
    F::sub(run, second_x, first.x);
    if (static_cast<std::uint32_t>(run.w[0]) == 0) [[unlikely]] {
      if (is_zero(run)) F::add(run, first.y, first.y);
    }
    return run;
  }

  // Makes `first` the sum. `inverse` is that of the denominators up to this one, and loses this
  // one.
  __device__ __forceinline__ void finish(Element& inverse) {
    const SharedFactor<F> shared(inverse);
    Element slope;
    F::tighten(slope, shared.times(rise));
    inverse = shared.times(run());
    first = along_slope(first, second_x, slope);
  }
};

// Level 0 adds entries in pairs, level 1 those sums in pairs, and so on. Sum i of level k waits in
// slot i 2^(k - 1) of the thread's memory, over a sum that it was made from. Level 0 keeps only its
// running products there, and reads its bases again.
//
// The passes do not fit the instruction cache together. So a block's warps meet at each step, while
// their loads are on the way, and then fetch the same instructions. For that, all threads take the
// same number of groups, of which only the first `real` exist.
template <class F>
class AffineBatch {
  using Element = typename F::Element;
  using Pending = PendingSum<F>;

 public:
  __device__ __forceinline__ AffineBatch(const AccumulateCall& call, std::uint32_t first_group,
                                         std::uint32_t groups, std::uint32_t real)
      : call_(call),
        first_group_(first_group),
        groups_(groups),
        real_(real),
        entries_(call.sorted.entries + (first_group << call.sorted.levels)) {
    const std::size_t thread = thread_number();
    // The lanes of a warp interleave their memory.
    const std::size_t vectors =
        (call.batch << call.sorted.levels) * sizeof(Element) / sizeof(uint4);
    slots_ = static_cast<uint4*>(call.pairs) + thread / kLanes * kLanes * vectors + thread % kLanes;
  }

  __device__ __forceinline__ void add_to(SegmentSum<F>& segment) {
    const int top = call_.sorted.levels - 1;
    multiply_up_bases();
    uint2 next = entries_at(0);
    rise_from(0, [&](std::uint32_t step, Element& inverse) {
      const uint2 entries = next;
      const auto before = load<Element, kLanes>(slots_, place_of_product(step));
      Pending sum;
      next = entries_at(step + 1);
      const auto p = gather<Affine<F>>(entries.x);
      const auto q = gather<Affine<F>>(entries.y);
      __syncthreads();
      if (sum.begin(with_sign(p, entries.x), with_sign(q, entries.y))) {
        F::loose_mul(sum.rise, sum.rise, before);
        sum.finish(inverse);
      }
      return sum.first;
    });
    for (int level = 1; level < top; ++level) {
      rise_from(level,
                [&](std::uint32_t step, Element& inverse) { return finish(level, step, inverse); });
    }
    Element inverse = invert(top);
    segment.restore();
    for (std::uint32_t i = 0; i < groups_; ++i) {
      const std::uint32_t bucket = i < real_ ? call_.sorted.buckets[first_group_ + i] : 0;
      const Affine<F> point = finish(top, i, inverse);
      if (i < real_) segment.add(bucket, point);
    }
    segment.save();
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

  __device__ __forceinline__ Affine<F> finish(int level, std::uint32_t step,
                                              Element& inverse) const {
    auto sum = load<Pending, kLanes>(slots_, finished_at(level, step) << (level - 1));
    __syncthreads();
    if (sum.has_slope()) sum.finish(inverse);
    return sum.first;
  }

  // A multiprocessor's four schedulers take turns at the inversions.
  [[nodiscard]] __device__ __forceinline__ Element invert(int level) const {
    return invert_together<F>(product_, level + blockIdx.x + blockIdx.x * 4 / gridDim.x);
  }

  // Returns the pair that level 0 finishes at this step, or padding if there is no such step.
  [[nodiscard]] __device__ __forceinline__ uint2 entries_at(std::uint32_t step) const {
    const std::uint32_t pair = finished_at(0, step);
    if (pair >= real_ << (call_.sorted.levels - 1)) return {kPadding, kPadding};
    return reinterpret_cast<const uint2*>(entries_)[pair];
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t place_of_product(
      std::uint32_t step) const {
    const std::uint32_t pair = finished_at(0, step);
    return pair / 2 * kSlotElements + pair % 2;
  }

  // T is a point or its x. Padding is infinity.
  template <class T>
  [[nodiscard]] __device__ __forceinline__ T gather(std::uint32_t entry) const {
    return entry != kPadding ? load<T>(base_of<F>(call_, entry), 0) : T{};
  }

  // This holds the x of a pair while they are on their way.
  struct Abscissas {
    uint2 entries;
    Element first, second;
  };

  __device__ __forceinline__ Abscissas abscissas_of(uint2 entries) const {
    return {entries, gather<Element>(entries.x), gather<Element>(entries.y)};
  }

  // A chord's denominator needs no y. This pass has little to compute, so it loads two steps ahead.
  __device__ __forceinline__ void multiply_up_bases() {
    product_ = F::one();
    std::uint32_t step = sums_at(0) - 1;
    Abscissas ahead[] = {abscissas_of(entries_at(step)), abscissas_of(entries_at(step - 1))};
    uint2 after = entries_at(step - 2);
#pragma unroll 1
    while (step != UINT32_MAX) {
#pragma unroll
      for (Abscissas& pair : ahead) {
        const uint2 entries = pair.entries;
        bool has_slope = surely_have_chord(pair.first, pair.second);
        Element run;
        F::sub(run, pair.second, pair.first);
        pair = abscissas_of(after);
        after = entries_at(step - 3);
        // Padding comes last in a group.
        if (!has_slope && entries.y != kPadding) [[unlikely]] {
          Pending sum;
          has_slope = sum.begin(with_sign(gather<Affine<F>>(entries.x), entries.x),
                                with_sign(gather<Affine<F>>(entries.y), entries.y));
          run = sum.run();
        }
        if (has_slope) {
          store<kLanes>(slots_, place_of_product(step), product_);
          F::loose_mul(product_, product_, run);
        }
        --step;
      }
    }
  }

  // Takes the sums of a level from `finished(step, inverse)`, and begins those of the next.
  template <class Finished>
  __device__ __forceinline__ void rise_from(int level, const Finished& finished) {
    Element inverse = invert(level);
    product_ = F::one();
    Affine<F> held = {};
#pragma unroll 1
    for (std::uint32_t step = 0; step < sums_at(level); ++step) {
      const Affine<F> point = finished(step, inverse);
      if (step % 2 == 0) {
        held = point;
        continue;
      }
      Pending sum;
      if (sum.begin(held, point)) {
        const SharedFactor<F> shared(product_);
        sum.rise = shared.times(sum.rise);
        product_ = shared.times(sum.run());
      }
      store<kLanes>(slots_, finished_at(level, step) / 2 << level, sum);
    }
  }

  const AccumulateCall& call_;
  std::uint32_t first_group_;
  std::uint32_t groups_;
  std::uint32_t real_;
  const std::uint32_t* entries_;
  uint4* slots_;
  Element product_ = {};
};

// A group has two levels or more. A block takes a segment for each thread, until none is left.
template <class F, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    add_groups_kernel(const __grid_constant__ AccumulateCall call) {
  __shared__ std::uint32_t taken;
  const Segments segments(call);
  // The first pass of a batch waits for memory, and the last for the multiplier. First batches of
  // different lengths keep the blocks of a multiprocessor in different passes.
  std::uint32_t turn = blockIdx.x * kBlocks / gridDim.x;
  for (std::uint32_t block = blockIdx.x * kThreads; segments.has(block);) {
    const std::uint32_t segment = block + threadIdx.x;
    const std::uint32_t end = segments.end(segment);
    std::uint32_t first = min(segments.begin(segment), end);
    SegmentSum<F> sum(call, segment, first != end ? first : 0);
    sum.save();
    for (std::uint32_t left = segments.length(block); left != 0; turn = 0) {
      const std::uint32_t whole = min(call.batch, left);
      const std::uint32_t size = whole - whole * turn / kBlocks;
      const std::uint32_t real = min(size, end - first);
      AffineBatch<F>(call, first, size, real).add_to(sum);
      first += real;
      left -= size;
    }
    if (threadIdx.x == 0) taken = atomicAdd(call.taken, static_cast<std::uint32_t>(kThreads));
    __syncthreads();
    block = call.threads + taken;
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
