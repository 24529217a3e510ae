// Stands in for CUDA's header, so that warp-level kernels compile as C++ and run on the CPU,
// against guard pages and sanitizers. It shows that their logic is right, not that a GPU runs them.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names
#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // warps run one after another, so nothing can wait for a whole block

struct CUstream_st;

namespace emulation {

// Runs `kernel` for each thread. The lanes of a warp take turns, from one exchange to the next.
void launch(unsigned blocks, unsigned threads, const std::function<void()>& kernel);

// Waits until all 32 lanes have given a value, and returns those. Aborts if some lane has left.
const std::uint64_t* exchange(std::uint64_t value);

// A GPU faults where the CPU would not.
void require_alignment(const void* address, std::size_t alignment);

}  // namespace emulation

struct dim3 {
  unsigned x = 1;
};
inline dim3 threadIdx;
inline dim3 blockIdx;

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }
using std::max;
using std::min;

template <class T>
T __ldg(const T* address) {
  emulation::require_alignment(address, sizeof(T));
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
T __ldcs(const T* address) {
  return __ldg(address);
}

template <class T>
T __ldcg(const T* address) {
  return __ldg(address);
}

template <class T>
void __stcs(T* address, T value) {
  emulation::require_alignment(address, sizeof(T));
  std::memcpy(address, &value, sizeof value);
}

template <class T>
T __shfl_xor_sync(unsigned /*all_lanes*/, T value, unsigned distance) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const std::uint64_t* all = emulation::exchange(bits);
  std::memcpy(&value, &all[(threadIdx.x % 32) ^ distance], sizeof value);
  return value;
}

inline bool __any_sync(unsigned /*all_lanes*/, bool vote) {
  const std::uint64_t* all = emulation::exchange(vote ? 1 : 0);
  return std::count(all, all + 32, 1) != 0;
}

inline unsigned __ballot_sync(unsigned /*all_lanes*/, bool vote) {
  const std::uint64_t* all = emulation::exchange(vote ? 1 : 0);
  unsigned votes = 0;
  for (unsigned lane = 0; lane < 32; ++lane) votes |= static_cast<unsigned>(all[lane]) << lane;
  return votes;
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline void __threadfence() {}
inline void __syncwarp() { emulation::exchange(0); }
inline void __threadfence_system() {}
// NOLINTEND(bugprone-reserved-identifier)

template <class T>
T atomicMax(T* address, T value) {
  return std::exchange(*address, std::max(*address, value));
}
template <class T>
T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}
inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
inline int atomicCAS(int* address, int expected, int value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

enum cudaError_t : std::uint8_t { cudaSuccess, cudaErrorInvalidConfiguration };

inline cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

struct cudaFuncAttributes {};
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel /*kernel*/) {
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  CUstream_st* stream;
};

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  if (config->gridDim.x == 0 || config->blockDim.x % 32 != 0) return cudaErrorInvalidConfiguration;
  emulation::launch(config->gridDim.x, config->blockDim.x, [&] { kernel(arguments...); });
  return cudaSuccess;
}
