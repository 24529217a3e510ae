// Writes or adds the ciphertexts of a compact list. The mask is small and stays in cache.
#pragma once

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/lwe/gpu_layout.h"
#include "templates/lwe/digits.h"

namespace kernstamp::lwe::detail::gpu {
namespace {

inline constexpr int kExpandThreads = 256;
inline constexpr int kExpandLoads = 4;  // in flight for each thread
inline constexpr int kExpandWords = kExpandThreads * kExpandLoads;

// A block takes one of the `parts` of a mask, and the first also takes the body.
template <class Word>
__global__ __launch_bounds__(kExpandThreads) void expand_list(const __grid_constant__ Call call,
                                                              unsigned parts) {
  const std::int64_t item = call.first + blockIdx.x / parts;
  const Input<Word> input = input_of<Word>(call, item);
  Word* out = output_of<Word>(call, item);
  const int first = static_cast<int>(blockIdx.x % parts * kExpandWords + threadIdx.x);
  Word words[kExpandLoads];
#pragma unroll
  for (int k = 0; k < kExpandLoads; ++k) {
    const int i = min(first + k * kExpandThreads, input.dimension - 1);
    const bool own = i == first + k * kExpandThreads;
    words[k] = input[i] + (call.add && own ? out[i] : 0);
  }
  if (first == 0) out[input.dimension] = *input.body + (call.add ? out[input.dimension] : 0);
#pragma unroll
  for (int k = 0; k < kExpandLoads; ++k) {
    if (first + k * kExpandThreads < input.dimension) out[first + k * kExpandThreads] = words[k];
  }
}

template <class Word>
int expand(const Call& call, const Launch& launch) {
  const std::int64_t parts = divide_up(call.shape.input_dimension, kExpandWords);
  const std::int64_t most = INT_MAX / parts;
  const std::int64_t end = call.first + call.count;
  cudaError_t error = cudaSuccess;
  for (Call some = call; some.first < end && error == cudaSuccess; some.first += most) {
    some.count = end - some.first < most ? end - some.first : most;
    error = kernstamp::detail::launch_kernel(expand_list<Word>, some.count * parts, kExpandThreads,
                                             launch, some, static_cast<unsigned>(parts));
  }
  return error;
}

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
