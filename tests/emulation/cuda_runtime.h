// Stands in for CUDA's header, so that kernels compile as C++ and run on the CPU,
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
#define __shared__ thread_local  // blocks run one after another; unlike static, it may be extern

struct CUstream_st;

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

namespace emulation {

// Runs `kernel` for each thread. The lanes of a warp take turns from one exchange to the next, and
// the warps of a block from one barrier to the next.
void launch(dim3 blocks, dim3 threads, std::size_t shared_bytes,
            const std::function<void()>& kernel);

// Waits for every thread of the block that has not left, and says whether any of them voted.
bool barrier(bool vote = false);

unsigned lane();

// The most dynamic shared memory that a launch of `kernel` may ask for.
std::size_t& shared_limit(const void* kernel);

// Waits until all 32 lanes have given a value, and returns those. Aborts if some lane has left.
const std::uint64_t* exchange(std::uint64_t value);

// A GPU faults where the CPU would not.
[[noreturn]] void fail_misaligned();
inline void require_alignment(const void* address, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0) fail_misaligned();
}

}  // namespace emulation

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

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

inline unsigned __byte_perm(unsigned first, unsigned last, unsigned selector) {
  const std::uint64_t bytes = std::uint64_t{last} << 32 | first;
  unsigned result = 0;
  for (unsigned i = 0; i < 4; ++i) result |= (bytes >> (selector >> 4 * i & 7) * 8 & 0xFF) << 8 * i;
  return result;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> shift % 32);
}

inline unsigned __funnelshift_rc(unsigned low, unsigned high, unsigned shift) {
  return shift < 32 ? __funnelshift_r(low, high, shift) : high;
}

template <class T>
T __shfl_sync(unsigned /*all_lanes*/, T value, unsigned lane, unsigned width = 32) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const std::uint64_t* all = emulation::exchange(bits);
  std::memcpy(&value, &all[emulation::lane() / width * width + lane % width], sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned all_lanes, T value, unsigned distance) {
  return __shfl_sync(all_lanes, value, emulation::lane() ^ distance);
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

inline int __popc(unsigned bits) { return std::popcount(bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline void __threadfence() {}
inline void __syncwarp() { emulation::exchange(0); }
inline void __syncthreads() { emulation::barrier(); }
inline int __syncthreads_or(int vote) { return emulation::barrier(vote != 0) ? 1 : 0; }
inline unsigned __umulhi(unsigned a, unsigned b) { return std::uint64_t{a} * b >> 32; }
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
inline unsigned atomicOr(unsigned* address, unsigned value) {
  return std::exchange(*address, *address | value);
}
inline int atomicExch(int* address, int value) { return std::exchange(*address, value); }
inline int atomicCAS(int* address, int expected, int value) {
  return std::exchange(*address, *address == expected ? value : *address);
}

enum cudaError_t : std::uint8_t { cudaSuccess, cudaErrorInvalidConfiguration };

inline cudaError_t cudaGetDevice(int* /*device*/) { return cudaSuccess; }

enum cudaDeviceAttr : std::uint8_t { cudaDevAttrMaxSharedMemoryPerBlockOptin };
inline cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*which*/, int /*device*/) {
  *value = 227 << 10;
  return cudaSuccess;
}

struct cudaFuncAttributes {
  std::size_t sharedSizeBytes = 0;
};
template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel /*kernel*/) {
  return cudaSuccess;
}

enum cudaFuncAttribute : std::uint8_t { cudaFuncAttributeMaxDynamicSharedMemorySize };
template <class Kernel>
cudaError_t cudaFuncSetAttribute(Kernel kernel, cudaFuncAttribute /*which*/, int bytes) {
  emulation::shared_limit(reinterpret_cast<const void*>(kernel)) = bytes;
  return cudaSuccess;
}

struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  std::size_t dynamicSmemBytes;
  CUstream_st* stream;
};

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  const unsigned threads = config->blockDim.x * config->blockDim.y * config->blockDim.z;
  const std::size_t bytes = config->dynamicSmemBytes;
  if (config->gridDim.x == 0 || std::max(config->gridDim.y, config->gridDim.z) > 65535 ||
      threads % 32 != 0 || threads > 1024 ||
      bytes > emulation::shared_limit(reinterpret_cast<const void*>(kernel))) {
    return cudaErrorInvalidConfiguration;
  }
  emulation::launch(config->gridDim, config->blockDim, bytes, [&] { kernel(arguments...); });
  return cudaSuccess;
}
