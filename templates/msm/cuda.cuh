// In the GPU's bucket method every thread adds the same number of sorted entries, wherever the
// buckets begin and end. So no distribution of the scalars leaves one thread with more work.
#pragma once

#include "kernstamp/detail/kernel.cuh"
#include "templates/msm/digits.h"
#include "templates/msm/group.h"

namespace kernstamp::msm::detail {
namespace {

constexpr int kThreads = 128;

__device__ __forceinline__ std::size_t thread_number() {
  return std::size_t{blockIdx.x} * kThreads + threadIdx.x;
}

// Points and scalars lie at multiples of 16 bytes, which their types do not say.
template <class T>
__device__ __forceinline__ T load(const void* array, std::size_t i) {
  constexpr std::size_t kVectors = sizeof(T) / sizeof(uint4);
  uint4 vectors[kVectors];
  for (std::size_t k = 0; k < kVectors; ++k) {
    vectors[k] = static_cast<const uint4*>(array)[i * kVectors + k];
  }
  T value;
  memcpy(&value, vectors, sizeof value);
  return value;
}

template <class T>
__device__ __forceinline__ void store(void* array, std::size_t i, const T& value) {
  constexpr std::size_t kVectors = sizeof(T) / sizeof(uint4);
  uint4 vectors[kVectors];
  memcpy(vectors, &value, sizeof value);
  for (std::size_t k = 0; k < kVectors; ++k) {
    static_cast<uint4*>(array)[i * kVectors + k] = vectors[k];
  }
}

__device__ __forceinline__ void prefetch([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
#endif
}

__device__ __forceinline__ std::uint32_t magnitude_of(std::uint32_t key, int bits) {
  return key & ((1U << bits) - 1);
}

// The magnitude is not zero.
__device__ __forceinline__ std::uint32_t bucket_of(std::uint32_t key, int bits) {
  return (key >> bits << (bits - 1)) + magnitude_of(key, bits) - 1;
}

// Entries are written window by window. So a stable sort on magnitudes alone, which takes fewer
// passes, brings equal keys together.
template <class Fr>
__global__ void __launch_bounds__(kThreads)
    recode_kernel(Terms terms, Windows windows, Entries to) {
  const std::size_t i = thread_number();
  if (i >= terms.count) return;
  const Scalar folded = fold_scalar<Fr>(load<Scalar>(terms.scalars, i), terms.form);
  std::size_t entry = i;
  for (int window = 0; window < windows.count; ++window) {
    for (int copy = 0; copy < windows.copies; ++copy, entry += terms.count) {
      const Digit digit = BoothRecoder(windows, copy, window)(folded);
      const auto base = static_cast<std::uint32_t>(copy * terms.stride + i);
      to.keys[entry] = static_cast<std::uint32_t>(window) << windows.bits | digit.magnitude;
      to.values[entry] = base << 1 | (digit.negative ? 1 : 0);
    }
  }
}

// A segment's first run of equal keys may have begun in an earlier segment, so its sum goes to the
// segment's head. Any other run begins here, and no other thread writes its bucket.
//
//   sorted keys   | a a a b b | b b b b b | b c c d d |    one thread for each segment
//   sums go to     head0  [b]     head1   head2 [c] [d]    [k] is the bucket of key k
template <class F, int kBlocks>
__global__ void __launch_bounds__(kThreads, kBlocks) accumulate_kernel(AccumulateCall call) {
  const std::size_t segment = thread_number();
  if (segment * call.segment >= call.count) return;
  auto i = static_cast<std::uint32_t>(segment * call.segment);
  const std::uint32_t end = min(i + call.segment, call.count);
  if (magnitude_of(call.sorted.keys[end - 1], call.bits) == 0) return;

  const auto* bases = static_cast<const Affine<F>*>(call.bases);
  Xyzz<F>* to = static_cast<Xyzz<F>*>(call.heads) + segment;
  Xyzz<F> sum = {};
  for (std::uint32_t run = call.sorted.keys[i]; i < end; ++i) {
    const std::uint32_t key = call.sorted.keys[i];
    if (magnitude_of(key, call.bits) == 0) continue;
    const std::uint32_t value = call.sorted.values[i];
    if (key != run) {
      store(to, 0, sum);
      run = key;
      to = static_cast<Xyzz<F>*>(call.buckets) + bucket_of(key, call.bits);
      sum = call.fresh ? Xyzz<F>{} : load<Xyzz<F>>(to, 0);
    }
    auto base = load<Affine<F>>(bases, value >> 1);
    const Affine<F>* next = bases + (call.sorted.values[min(i + 1, end - 1)] >> 1);
    prefetch(&next->x);
    prefetch(&next->y.w[F::kLimbs - 1]);
    if ((value & 1) != 0) negate<F>(base.y, base.y);
    add_to(sum, base);
  }
  store(to, 0, sum);
}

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

// Within a group, the first head of each run of equal keys holds the run's sum. Only the run that
// crosses the middle needs an addition.
template <class F>
__device__ __forceinline__ Addition<F> join_heads(const Step& step, std::uint32_t thread) {
  const AccumulateCall& call = step.call;
  const std::uint32_t middle = (2 * thread + 1) << step.level;
  const std::uint32_t key = call.sorted.keys[middle * call.segment];
  if (magnitude_of(key, call.bits) == 0 || call.sorted.keys[(middle - 1) * call.segment] != key) {
    return {};
  }
  std::uint32_t first = middle - 1;
  for (std::uint32_t stride = 1U << step.level >> 1; stride != 0; stride >>= 1) {
    if (call.sorted.keys[(first - stride) * call.segment] == key) first -= stride;
  }
  auto* heads = static_cast<Xyzz<F>*>(call.heads);
  return {heads + first, heads + middle};
}

template <class F>
__device__ __forceinline__ Addition<F> head_to_bucket(const Step& step, std::uint32_t head) {
  const AccumulateCall& call = step.call;
  const std::uint32_t key = call.sorted.keys[head * call.segment];
  if (magnitude_of(key, call.bits) == 0) return {};
  if (head != 0 && call.sorted.keys[(head - 1) * call.segment] == key) return {};
  return {static_cast<Xyzz<F>*>(call.buckets) + bucket_of(key, call.bits),
          static_cast<const Xyzz<F>*>(call.heads) + head};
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

template <class F>
__global__ void __launch_bounds__(kThreads)
    shift_kernel(const void* from, void* to, std::size_t count, int bits) {
  const std::size_t i = thread_number();
  if (i >= count) return;
  const auto base = load<Affine<F>>(from, i);
  Xyzz<F> point = {};
  if (!is_infinity(base)) point = {base.x, base.y, F::one(), F::one()};
  double_times(point, bits);
  // Fermat's inverse takes the same steps in every lane.
  typename F::Element exponent;
  subtract(exponent, F::modulus(), typename F::Element{{2}});
  store(to, i, to_affine(point, power<F>(point.zzz, exponent)));
}

// kBlocks blocks of the accumulating kernel fit on a multiprocessor.
template <class Curve, int kBlocks>
class GpuKernels {
  using F = typename Curve::Field;
  using Launch = kernstamp::detail::Launch;

  template <class Kernel, class... Arguments>
  static int start(Kernel kernel, std::size_t threads, const Launch& launch,
                   const Arguments&... arguments) {
    const auto blocks = static_cast<std::int64_t>((threads + kThreads - 1) / kThreads);
    return kernstamp::detail::launch_kernel(kernel, blocks, kThreads, launch, arguments...);
  }

  static int start(const Step& step, const Launch& launch) {
    return start(step_kernel<F>, step.threads, launch, step);
  }

  static int recode(const Terms& terms, const Windows& windows, const Entries& to,
                    const Launch& launch) {
    return start(recode_kernel<typename Curve::Scalar>, terms.count, launch, terms, windows, to);
  }

  static int accumulate(const AccumulateCall& call, const Launch& launch) {
    const std::uint32_t heads = (call.count + call.segment - 1) / call.segment;
    int error = start(accumulate_kernel<F, kBlocks>, heads, launch, call);
    for (int level = 0; error == 0 && 1U << level < heads; ++level) {
      const std::uint32_t joins = (heads + (1U << level) - 1) >> (level + 1);
      error = start({Step::Kind::join_heads, level, joins, call}, launch);
    }
    return error != 0 ? error : start({Step::Kind::heads_to_buckets, 0, heads, call}, launch);
  }

  static int reduce(void* buckets, const Windows& windows, void* sums, const Launch& launch) {
    AccumulateCall call = {};
    call.buckets = buckets;
    for (int level = 0; level < windows.bits - 1; ++level) {
      const std::uint32_t joins = windows.count << (windows.bits - 2 - level);
      const int error = start({Step::Kind::join_buckets, level, joins * (level + 1), call}, launch);
      if (error != 0) return error;
    }
    return start(gather_kernel<F>, windows.count * windows.bits, launch, buckets, windows, sums);
  }

  static int shift(const void* from, void* to, std::size_t count, int bits, const Launch& launch) {
    return start(shift_kernel<F>, count, launch, from, to, count, bits);
  }

 public:
  static int load() {
    return kernstamp::detail::load_kernels(recode_kernel<typename Curve::Scalar>,
                                           accumulate_kernel<F, kBlocks>, step_kernel<F>,
                                           gather_kernel<F>, shift_kernel<F>);
  }

  static constexpr GpuOps kOps = {kBlocks * kThreads, recode, accumulate, reduce, shift};
};

}  // namespace
}  // namespace kernstamp::msm::detail
