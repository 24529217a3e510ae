// Checks index arrays on the GPU, before the kernels that use them.
#pragma once

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/lwe/gpu_layout.h"

namespace kernstamp::lwe::detail::gpu {
namespace {

inline constexpr int kCheckThreads = 256;

// Each output row goes to the lowest position that names it, and keeps count - position.
__global__ void claim_outputs(const __grid_constant__ Call call, unsigned long long* claims) {
  const std::int64_t item = std::int64_t{blockIdx.x} * kCheckThreads + threadIdx.x;
  if (item >= call.count) return;
  const std::int64_t row = index_at(call.out_index, item);
  if (row < 0 || row >= call.out_index.rows) return;
  atomicMax(claims + row, static_cast<unsigned long long>(call.count - item));
}

__global__ void judge_indices(const __grid_constant__ Call call, const unsigned long long* claims,
                              unsigned* refused, const kernstamp::detail::FaultSink faults) {
  const std::int64_t item = std::int64_t{blockIdx.x} * kCheckThreads + threadIdx.x;
  if (item >= call.count) return;
  Fault fault = range_fault(call, item);
  if (fault.kind == kNoFault && call.out_index.data != nullptr) {
    const std::int64_t row = row_at(call.out_index, item);
    const std::int64_t owner = call.count - static_cast<std::int64_t>(claims[row]);
    if (owner != item) fault = {kRepeatedOutput, {item, row, owner}};
  }
  if (fault.kind == kNoFault) return;
  *refused = 1;
  kernstamp::detail::report(faults, item, fault);
}

[[maybe_unused]] int check_indices(const Call& call, unsigned long long* claims, unsigned* refused,
                                   const Launch& launch) {
  using kernstamp::detail::launch_kernel;
  const std::int64_t blocks = divide_up(call.count, kCheckThreads);
  if (call.out_index.data != nullptr) {
    const cudaError_t error =
        launch_kernel(claim_outputs, blocks, kCheckThreads, launch, call, claims);
    if (error != cudaSuccess) return error;
  }
  return launch_kernel(judge_indices, blocks, kCheckThreads, launch, call, claims, refused,
                       launch.faults);
}

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
