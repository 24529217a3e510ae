#pragma once

#include <cuda_runtime.h>

#include <climits>
#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/fault.h"

#define KERNSTAMP_QUOTE_LIST(...) #__VA_ARGS__
#define KERNSTAMP_QUOTE(...) KERNSTAMP_QUOTE_LIST(__VA_ARGS__)
#define KERNSTAMP_CUDA_ARCHITECTURES KERNSTAMP_QUOTE(__CUDA_ARCH_LIST__)

namespace kernstamp::detail {

// Keeps the fault unless one of higher priority is known. The host sees it when it synchronises.
static __device__ inline void report(const FaultSink& sink, std::uint64_t rank,
                                     const Fault& fault) {
  const unsigned long long mine = fault_priority(sink.sequence, rank);
  if (atomicMax(&sink.gate->priority, mine) >= mine) return;
  const volatile unsigned long long& highest = sink.gate->priority;
  // Outranked threads leave without the lock, so a batch full of faults does not queue up here.
  while (highest == mine) {
    if (atomicCAS(&sink.gate->lock, 0, 1) != 0) continue;
    __threadfence_system();
    if (highest == mine) *sink.record = FaultRecord{fault, sink.describe};
    __threadfence_system();
    atomicExch(&sink.gate->lock, 0);
    return;
  }
}

// This has Grid::shared_bytes. Past 48 KiB a kernel first needs cudaFuncSetAttribute.
extern __shared__ uint4 dynamic_shared[];

struct Grid {
  std::int64_t blocks;
  int threads;
  std::size_t shared_bytes = 0;
};

// Unlike <<<>>>, this returns the launch's own error and not one that the caller left behind.
template <class... Parameters, class... Arguments>
static cudaError_t launch_blocks(void (*kernel)(Parameters...), dim3 blocks, dim3 threads,
                                 std::size_t shared_bytes, const Launch& launch,
                                 const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = blocks;
  config.blockDim = threads;
  config.dynamicSmemBytes = shared_bytes;
  config.stream = launch.stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <class... Parameters, class... Arguments>
static cudaError_t launch_grid(void (*kernel)(Parameters...), const Grid& grid,
                               const Launch& launch, const Arguments&... arguments) {
  if (grid.blocks > INT_MAX) return cudaErrorInvalidConfiguration;
  return launch_blocks(kernel, dim3(static_cast<unsigned>(grid.blocks)),
                       dim3(static_cast<unsigned>(grid.threads)), grid.shared_bytes, launch,
                       arguments...);
}

template <class... Parameters, class... Arguments>
static cudaError_t launch_kernel(void (*kernel)(Parameters...), std::int64_t blocks, int threads,
                                 const Launch& launch, const Arguments&... arguments) {
  return launch_grid(kernel, {blocks, threads}, launch, arguments...);
}

// CUDA loads a kernel on first use, which may wait for the device. This makes planning that use.
template <class... Kernels>
static cudaError_t load_kernels(Kernels... kernels) {
  cudaFuncAttributes attributes;
  cudaError_t error = cudaSuccess;
  ((error = error != cudaSuccess ? error : cudaFuncGetAttributes(&attributes, kernels)), ...);
  return error;
}

}  // namespace kernstamp::detail
