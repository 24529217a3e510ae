// For the CUDA template of a family of your own.
#pragma once

#include <concepts>

#include "kernstamp/detail/entry.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp {
namespace family {

// Has the `stream` to queue on, and the number of `multiprocessors`. The device is current.
using Launch = detail::Launch;

// `.blocks = {x, y, z}` and `.threads = {x, y, z}` may leave out their last lengths.
struct Grid {
  struct Lengths {
    template <std::integral First, std::integral... Numbers>
    constexpr Lengths(First first, Numbers... rest)
        : of{static_cast<std::uint64_t>(first), static_cast<std::uint64_t>(rest)...} {
      for (std::size_t i = 1 + sizeof...(rest); i < 3; ++i) of[i] = 1;
    }

    std::uint64_t of[3];
  };

  Lengths blocks = 1;
  Lengths threads = 1;
  std::size_t shared_bytes = 0;  // A block may have as many as the GPU allows.
};

// Returns the block's Grid::shared_bytes, which are aligned to 16.
template <class T>
static __device__ T* shared_memory() {
  return reinterpret_cast<T*>(detail::dynamic_shared);
}

// Queues a kernel, unless there are no blocks.
template <std::same_as<Grid> Shape = Grid, class... Parameters, class... Arguments>
static cudaError_t launch(const Launch& on, void (*kernel)(Parameters...), const Shape& grid,
                          const Arguments&... arguments) {
  const auto& [blocks, threads, shared_bytes] = grid;
  for (int i = 0; i < 3; ++i) {
    if (blocks.of[i] == 0) return cudaSuccess;
  }
  for (int i = 0; i < 3; ++i) {
    if (blocks.of[i] > INT_MAX || threads.of[i] > INT_MAX) return cudaErrorInvalidConfiguration;
  }
  const auto narrow = [](const std::uint64_t* of) {
    return dim3(static_cast<unsigned>(of[0]), static_cast<unsigned>(of[1]),
                static_cast<unsigned>(of[2]));
  };
  return detail::launch_blocks(kernel, narrow(blocks.of), narrow(threads.of), shared_bytes, on,
                               arguments...);
}

// The same, on a grid of one dimension.
template <class... Parameters, class... Arguments>
static cudaError_t launch(const Launch& on, void (*kernel)(Parameters...), std::int64_t blocks,
                          int threads, const Arguments&... arguments) {
  return launch(on, kernel, Grid{blocks, threads}, arguments...);
}

}  // namespace family

namespace detail {

// Planning loads each kernel, and lifts its limit of 48 KiB on dynamic shared memory.
template <class Kernel>
static cudaError_t load_with_shared_memory(Kernel kernel) {
  cudaFuncAttributes attributes{};
  int device = 0;
  int most = 0;
  cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
  if (error == cudaSuccess) error = cudaGetDevice(&device);
  if (error == cudaSuccess) {
    error = cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
  }
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              most - static_cast<int>(attributes.sharedSizeBytes));
}

template <class... Kernels>
static cudaError_t load_own_kernels(Kernels... kernels) {
  cudaError_t error = cudaSuccess;
  ((error = error != cudaSuccess ? error : load_with_shared_memory(kernels)), ...);
  return error;
}

// The argument is kRun again, from which its Call is deduced.
template <auto kRun, class Call>
static constexpr DeviceEntry<Call> device_entry(cudaError_t (*)(const Call&, const Launch&)) {
  return {.run = [](const Call& call, const Launch& launch) -> int { return kRun(call, launch); }};
}

}  // namespace detail
}  // namespace kernstamp
