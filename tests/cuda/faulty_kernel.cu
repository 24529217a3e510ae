#include "cuda/faulty_kernel.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::detail {
namespace {

constexpr int kBlocks = 64;
constexpr int kThreads = 128;

// The last thread to start has the lowest rank.
__global__ void report_all(std::int64_t number, FaultSink faults) {
  const std::int64_t rank = kBlocks * kThreads - 1 - (blockIdx.x * kThreads + threadIdx.x);
  report(faults, rank, {1, {number + rank}});
}

}  // namespace

int launch_faulty_kernel(std::int64_t number, const Launch& launch) {
  return launch_kernel(report_all, kBlocks, kThreads, launch, number, launch.faults);
}

}  // namespace kernstamp::detail
