// Two trees of additions end a sum on the GPU. One joins the segments' heads to their buckets, and
// the other leaves a point for each bit of the scalars.
#pragma once

#include "templates/msm/cuda_segments.cuh"

namespace kernstamp::msm::detail {
namespace {

// In a step each thread adds one point to another. One kernel serves all three kinds, as the
// addition is most of its code.
struct Step {
  enum class Kind : std::uint8_t { join_heads, heads_to_buckets, join_buckets };

  Kind kind;
  int level;  // a join is of two neighbouring groups of 2^level points
  std::uint32_t threads;
  AccumulateCall call;  // for join_buckets, its buckets alone
};

template <class F>
struct Addition {
  Xyzz<F>* to;  // null for none
  const Xyzz<F>* from;
};

// A bucket's heads are joined in a tree that is rooted at the last of them. So a level has work
// only if some bucket has that many heads.
struct HeadRun {
  std::uint32_t bucket;
  std::uint32_t last;

  __device__ __forceinline__ HeadRun(const Entries& sorted, const Segments& segments,
                                     std::uint32_t head)
      : bucket(sorted.buckets[segments.begin(head)]),
        last(segments.with((sorted.ends[bucket] - 1) >> sorted.levels)) {}
};

// A join spans one multiple of its distance, which is its thread's.
template <class F>
__device__ __forceinline__ Addition<F> join_heads(const Step& step, std::uint32_t thread) {
  const Segments segments(step.call);
  const std::uint32_t distance = 1U << step.level;
  const std::uint32_t own = (thread + 1) * distance;
  if (!segments.has(own)) return {};
  const HeadRun run(step.call.sorted, segments, own);
  const std::uint32_t to = own + (run.last - own) % (2 * distance);
  const std::uint32_t from = to - distance;
  if (from >= own || step.call.sorted.buckets[segments.begin(from)] != run.bucket) return {};
  auto* heads = static_cast<Xyzz<F>*>(step.call.heads);
  return {heads + to, heads + from};
}

template <class F>
__device__ __forceinline__ Addition<F> head_to_bucket(const Step& step, std::uint32_t head) {
  const Segments segments(step.call);
  if (!segments.has(head)) return {};
  const HeadRun run(step.call.sorted, segments, head);
  if (head != run.last) return {};
  return {static_cast<Xyzz<F>*>(step.call.buckets) + run.bucket,
          static_cast<const Xyzz<F>*>(step.call.heads) + head};
}

// Returns where a group of buckets keeps the sum of all (0), or of those with bit k set (k + 1).
__device__ __forceinline__ std::uint32_t place_of_sum(std::uint32_t which) {
  return 1U << which >> 1;
}

// The upper group's sum of all is already where the joined group keeps that of its new bit. Over
// all levels this takes two additions a bucket, as running sums do, but no thread makes a chain.
template <class F>
__device__ __forceinline__ Addition<F> join_buckets(const Step& step, std::uint32_t thread) {
  const std::uint32_t sums = step.level + 1;
  const std::uint32_t lower = (thread / sums << (step.level + 1)) + place_of_sum(thread % sums);
  auto* buckets = static_cast<Xyzz<F>*>(step.call.buckets);
  return {buckets + lower, buckets + lower + (1U << step.level)};
}

template <class F>
__global__ void __launch_bounds__(kThreads) step_kernel(Step step) {
  const auto thread = static_cast<std::uint32_t>(thread_number());
  if (thread >= step.threads) return;
  const Addition<F> addition = step.kind == Step::Kind::join_buckets ? join_buckets<F>(step, thread)
                               : step.kind == Step::Kind::join_heads
                                   ? join_heads<F>(step, thread)
                                   : head_to_bucket<F>(step, thread);
  if (addition.to == nullptr) return;
  const auto from = load<Xyzz<F>>(addition.from, 0);
  if (is_infinity(from)) return;
  auto sum = load<Xyzz<F>>(addition.to, 0);
  add_to(sum, from);
  store(addition.to, 0, sum);
}

template <class F>
__global__ void __launch_bounds__(kThreads)
    gather_kernel(const void* buckets, Windows windows, void* sums) {
  const auto i = static_cast<std::uint32_t>(thread_number());
  const auto bits = static_cast<std::uint32_t>(windows.bits);
  if (i >= windows.count * bits) return;
  store(sums, i, load<Xyzz<F>>(buckets, (i / bits << (bits - 1)) + place_of_sum(i % bits)));
}

}  // namespace
}  // namespace kernstamp::msm::detail
