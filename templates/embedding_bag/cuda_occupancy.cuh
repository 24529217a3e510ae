// This turns a budget of registers into a launch bound.
#pragma once

#include "templates/embedding_bag/cuda_rows.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kThreadsPerSm = 2048;
constexpr int kBlocksPerSm = 32;
#else
constexpr int kThreadsPerSm = 1024;
constexpr int kBlocksPerSm = 16;
#endif

// Returns the launch bound that leaves a thread so many registers, if the GPU has the blocks.
__host__ __device__ constexpr int resident_blocks(int registers, int threads) {
  constexpr int kRegistersInQuarter = 16384;  // a warp's all come from one quarter of an SM
  const int warps = kRegistersInQuarter / (registers * kWarp) * 4;
  const int blocks = (warps * kWarp < kThreadsPerSm ? warps * kWarp : kThreadsPerSm) / threads;
  return blocks < kBlocksPerSm ? blocks : kBlocksPerSm;
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
