// A thread adds a segment of the sorted groups, whose length takes no account of the buckets. So no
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

// Segments come in rounds, with one for each thread of the grid. Each round but the last takes half
// of what is left, so that blocks which take the next as they finish will end at about one time.
// The later segments may be empty.
class Segments {
 public:
  __device__ __forceinline__ explicit Segments(const AccumulateCall& call)
      : groups_(*call.sorted.count >> call.sorted.levels),
        threads_(call.threads),
        rounds_(call.rounds),
        share_(max((groups_ + threads_ - 1) / threads_, kShortestSegment << (rounds_ - 1))) {}

  [[nodiscard]] __device__ __forceinline__ std::uint32_t length(std::uint32_t segment) const {
    return length_in(segment / threads_);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t begin(std::uint32_t segment) const {
    return start_of(segment / threads_) + segment % threads_ * length(segment);
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t end(std::uint32_t segment) const {
    return min(begin(segment) + length(segment), groups_);
  }
  [[nodiscard]] __device__ __forceinline__ bool has(std::uint32_t segment) const {
    return begin(segment) < groups_;
  }

  [[nodiscard]] __device__ __forceinline__ std::uint32_t with(std::uint32_t group) const {
    std::uint32_t round = 0;
    while (start_of(round + 1) <= group) ++round;
    return round * threads_ + (group - start_of(round)) / length_in(round);
  }

 private:
  [[nodiscard]] __device__ __forceinline__ std::uint32_t left_at(std::uint32_t round) const {
    return round < rounds_ ? share_ >> round : 0;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t start_of(std::uint32_t round) const {
    return (share_ - left_at(round)) * threads_;
  }
  [[nodiscard]] __device__ __forceinline__ std::uint32_t length_in(std::uint32_t round) const {
    return left_at(round) - left_at(round + 1);
  }

  std::uint32_t groups_;
  std::uint32_t threads_;
  std::uint32_t rounds_;
  std::uint32_t share_;  // of one thread, over all rounds
};

// Adds up the groups of one segment, in order.
template <class F>
class SegmentSum {
 public:
  __device__ __forceinline__ SegmentSum(const AccumulateCall& call, std::uint32_t segment,
                                        std::uint32_t first_group)
      : call_(call),
        to_(static_cast<Xyzz<F>*>(call.heads) + segment),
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
__device__ __forceinline__ Affine<F> with_sign(Affine<F> base, std::uint32_t entry) {
  if ((entry & 1) != 0) negate<F>(base.y, base.y);
  return base;
}

// Where threads have too few entries to share an inversion, each entry is a group. There is one
// round.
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
    point = with_sign(point, entry);
    entry = next;
    prefetch_line(&base_of<F>(call, entry)->x);
    prefetch_line(&base_of<F>(call, entry)->y.w[F::kLimbs - 1]);
    sum.add(bucket, point);
  }
  sum.save();
}

}  // namespace
}  // namespace kernstamp::msm::detail
