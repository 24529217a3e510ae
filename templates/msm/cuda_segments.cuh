// Every thread adds the same number of sorted groups, wherever the buckets begin and end. So no
// distribution of the scalars leaves one thread with more work.
//
// A segment's first run of one bucket may have begun in an earlier segment, so its sum goes to the
// segment's head. Any other run begins here, and no other thread writes its bucket.
//
//   groups' buckets   | a a a b b | b b b b b | b c c d d |    one thread for each segment
//   sums go to         head0  [b]     head1   head2 [c] [d]    [k] is bucket k
#pragma once

#include "templates/msm/cuda_memory.cuh"
#include "templates/msm/group.h"

namespace kernstamp::msm::detail {
namespace {

// The later threads may have no segment.
class Segments {
 public:
  __device__ __forceinline__ explicit Segments(const AccumulateCall& call)
      : groups_(*call.sorted.count >> call.sorted.levels),
        length_(max((groups_ + call.threads - 1) / call.threads, +kShortestSegment)) {}

  [[nodiscard]] __device__ __forceinline__ std::uint32_t begin(std::uint32_t thread) const {
    return thread * length_;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t end(std::uint32_t thread) const {
    return min(begin(thread + 1), groups_);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t thread_of(std::uint32_t group) const {
    return group / length_;
  }
  [[nodiscard]] __device__ __forceinline__ bool has(std::uint32_t thread) const {
    return begin(thread) < groups_;
  }

 private:
  std::uint32_t groups_;
  std::uint32_t length_;
};

// Adds up the groups of one segment, in order.
template <class F>
class SegmentSum {
 public:
  __device__ __forceinline__ SegmentSum(const AccumulateCall& call, std::uint32_t thread,
                                        std::uint32_t first_group)
      : call_(call),
        to_(static_cast<Xyzz<F>*>(call.heads) + thread),
        bucket_(call.sorted.buckets[first_group]) {}

  __device__ __forceinline__ void add(std::uint32_t bucket, const Affine<F>& point) {
    if (bucket != bucket_) {
      save();
      bucket_ = bucket;
      to_ = static_cast<Xyzz<F>*>(call_.buckets) + bucket;
      sum_ = call_.fresh ? Xyzz<F>{} : load<Xyzz<F>>(to_, 0);
    }
    add_to(sum_, point);
  }

  __device__ __forceinline__ void save() const { store(to_, 0, sum_); }
  // Between save() and this, the sum needs no registers.
  __device__ __forceinline__ void restore() { sum_ = load<Xyzz<F>>(to_, 0); }

 private:
  const AccumulateCall& call_;
  Xyzz<F>* to_;
  std::uint32_t bucket_;
  Xyzz<F> sum_ = {};
};

template <class F>
__device__ __forceinline__ const Affine<F>* base_of(const AccumulateCall& call,
                                                    std::uint32_t entry) {
  return static_cast<const Affine<F>*>(call.bases) + (entry >> 1);
}

template <class F>
__device__ __forceinline__ void apply_sign(Affine<F>& base, std::uint32_t entry) {
  if ((entry & 1) != 0) negate<F>(base.y, base.y);
}

// Where threads have too few entries to share an inversion, each entry is a group.
template <class F, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks)
    add_entries_kernel(const __grid_constant__ AccumulateCall call) {
  const auto thread = static_cast<std::uint32_t>(thread_number());
  const Segments segments(call);
  if (!segments.has(thread)) return;
  const std::uint32_t end = segments.end(thread);
  SegmentSum<F> sum(call, thread, segments.begin(thread));
  std::uint32_t entry = call.sorted.entries[segments.begin(thread)];
  for (std::uint32_t i = segments.begin(thread); i < end; ++i) {
    auto point = load<Affine<F>>(base_of<F>(call, entry), 0);
    const std::uint32_t bucket = call.sorted.buckets[i];
    const std::uint32_t next = call.sorted.entries[min(i + 1, end - 1)];
    apply_sign(point, entry);
    entry = next;
    prefetch_line(&base_of<F>(call, entry)->x);
    prefetch_line(&base_of<F>(call, entry)->y.w[F::kLimbs - 1]);
    sum.add(bucket, point);
  }
  sum.save();
}

}  // namespace
}  // namespace kernstamp::msm::detail
