// CUB's block scan runs in two passes, as its device scan needs a device to size its workspace.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "embedding_bag/lengths.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr int kThreads = 1024;
static_assert(kMaxRuns <= kThreads, "one thread reads each earlier run's total");

using Reduce = cub::BlockReduce<std::uint64_t, kThreads>;
using Scan = cub::BlockScan<std::uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

__device__ std::uint64_t length_or_zero(const Call& call, std::int64_t bag) {
  return bag < call.bags ? integer_at(call.bounds, call.wide_bounds, bag) : 0;
}

__global__ void __launch_bounds__(kThreads)
    total_runs(const Call call, std::int64_t run, std::uint64_t* totals) {
  __shared__ Reduce::TempStorage storage;
  std::uint64_t sum = 0;
  for (std::int64_t i = threadIdx.x; i < run; i += kThreads) {
    sum += length_or_zero(call, blockIdx.x * run + i);
  }
  sum = Reduce(storage).Sum(sum);
  if (threadIdx.x == 0) totals[blockIdx.x] = sum;
}

__global__ void __launch_bounds__(kThreads)
    scan_runs(const Call call, std::int64_t run, const std::uint64_t* totals,
              std::uint64_t* offsets) {
  __shared__ Scan::TempStorage storage;
  std::uint64_t before = 0;
  std::uint64_t sum = threadIdx.x < blockIdx.x ? totals[threadIdx.x] : 0;
  Scan(storage).InclusiveSum(sum, sum, before);
  if (blockIdx.x == 0 && threadIdx.x == 0) offsets[0] = 0;
  for (std::int64_t i = threadIdx.x; i < run; i += kThreads) {
    __syncthreads();
    const std::int64_t bag = blockIdx.x * run + i;
    std::uint64_t total = 0;
    Scan(storage).InclusiveSum(length_or_zero(call, bag), sum, total);
    if (bag < call.bags) offsets[bag + 1] = before + sum;
    before += total;
  }
}

__global__ void report_first_offset(const Call call, const kernstamp::detail::FaultSink faults) {
  if (const Fault fault = first_offset_fault(call); fault.kind != kNoFault)
    report(faults, 0, fault);
}

int load() { return kernstamp::detail::load_kernels(total_runs, scan_runs, report_first_offset); }

std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

}  // namespace

int sum_lengths(const Call& call, std::uint64_t* offsets, std::uint64_t* run_totals,
                const Launch& launch) {
  // A run is whole steps of a block, so that all its threads reach every barrier.
  const std::int64_t run = divide_up(call.bags, kMaxRuns * kThreads) * kThreads;
  const std::int64_t runs = divide_up(call.bags, run);
  if (runs > 1) {
    const int error = launch_kernel(total_runs, runs - 1, kThreads, launch, call, run, run_totals);
    if (error != cudaSuccess) return error;
  }
  return launch_kernel(scan_runs, runs, kThreads, launch, call, run, run_totals, offsets);
}

int check_first_offset(const Call& call, const Launch& launch) {
  return launch_kernel(report_first_offset, 1, 1, launch, call, launch.faults);
}

const kernstamp::detail::KernelCode kSumLengthsCode = {nullptr, load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::embedding_bag::detail
