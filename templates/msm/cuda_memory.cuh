// The GPU's kernels share these ways to find their thread, and to move points.
#pragma once

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/msm/gpu_call.h"

namespace kernstamp::msm::detail {
namespace {

constexpr int kThreads = kGpuBlockThreads;
constexpr unsigned kLanes = 32;

__device__ __forceinline__ std::size_t thread_number() {
  return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

// Points and scalars lie at multiples of 16 bytes, which their types do not say. The vectors of
// one value are kSpacing apart.
template <class T, unsigned kSpacing = 1>
__device__ __forceinline__ T load(const void* array, std::size_t i) {
  constexpr std::size_t kVectors = sizeof(T) / sizeof(uint4);
  uint4 vectors[kVectors];
  for (std::size_t k = 0; k < kVectors; ++k) {
    vectors[k] = static_cast<const uint4*>(array)[(i * kVectors + k) * kSpacing];
  }
  T value;
  memcpy(&value, vectors, sizeof value);
  return value;
}

template <unsigned kSpacing = 1, class T>
__device__ __forceinline__ void store(void* array, std::size_t i, const T& value) {
  constexpr std::size_t kVectors = sizeof(T) / sizeof(uint4);
  uint4 vectors[kVectors];
  memcpy(vectors, &value, sizeof value);
  for (std::size_t k = 0; k < kVectors; ++k) {
    static_cast<uint4*>(array)[(i * kVectors + k) * kSpacing] = vectors[k];
  }
}

// Every lane of a warp takes `count` places from the counter. Returns the first of its own.
__device__ __forceinline__ std::uint32_t reserve(std::uint32_t* counter, std::uint32_t count) {
  const unsigned lane = threadIdx.x % kLanes;
  std::uint32_t end = count;
  for (unsigned distance = 1; distance < kLanes; distance *= 2) {
    const std::uint32_t below = __shfl_sync(~0U, end, static_cast<int>(lane - distance));
    if (lane >= distance) end += below;
  }
  const std::uint32_t start = lane == kLanes - 1 && end != 0 ? atomicAdd(counter, end) : 0;
  return __shfl_sync(~0U, start, kLanes - 1) + end - count;
}

__device__ __forceinline__ void prefetch_line([[maybe_unused]] const void* address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
#endif
}

}  // namespace
}  // namespace kernstamp::msm::detail
