// This kernel pools many tables. Generated code supplies the Schedule, with its slices and bodies.
#pragma once

#include <algorithm>
#include <cmath>
#include <iterator>

#include "templates/embedding_bag/group_block.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

template <class Schedule, bool General>
__global__ void __launch_bounds__(Block<Schedule, General>::kWarps* kWarp,
                                  Block<Schedule, General>::kBlocksPerSm)
    pool_features(const __grid_constant__ GroupLaunch launch, const __grid_constant__ GpuCall batch,
                  const __grid_constant__ FaultSink faults) {
  reinterpret_cast<Block<Schedule, General>*>(kernstamp::detail::dynamic_shared)
      ->run(launch, batch, faults);
}

// A task costs a few steps to begin, and the last ones leave warps idle. The sum of the two is
// least at about the root of a warp's whole work.
template <class Schedule>
float steps_in_task(const GroupLayout& layout, const GpuCall& batch, int warps) {
  const float chunks = static_cast<float>(batch.index_count) / Schedule::kChunk +
                       0.6F * static_cast<float>(batch.bags);
  const float all = chunks * layout.warp_share / static_cast<float>(warps);
  const float best = std::min(all + 0.5F, Schedule::kStepsToBegin + std::sqrt(all));
  return std::clamp<float>(best, 1, Schedule::kMostSteps);
}

template <class Schedule, bool General>
int launch_group(const GroupLayout& layout, const GpuCall& batch, const Launch& launch) {
  using Own = Block<Schedule, General>;
  const auto divide_up = [](int a, int b) { return static_cast<unsigned>((a + b - 1) / b); };
  const int resident = launch.multiprocessors * Own::kBlocksPerSm;
  const unsigned pages = divide_up(layout.count, kPageFeatures);
  const unsigned for_pieces = divide_up(batch.sharing.windows * batch.sharing.tiles,
                                        LongBags::kMostPieces * static_cast<int>(pages));
  const GroupLaunch all{layout, steps_in_task<Schedule>(layout, batch, resident * Own::kWarps),
                        1 / (Schedule::kChunk * static_cast<float>(layout.samples))};
  const unsigned blocks = std::max({std::min(resident / pages, layout.most_tasks), for_pieces, 1U});
  return kernstamp::detail::launch_blocks(pool_features<Schedule, General>, dim3(blocks, pages),
                                          dim3(Own::kWarps * kWarp), sizeof(Own), launch, all,
                                          batch, launch.faults);
}

template <class Schedule>
int pool_group(const GroupLayout& layout, const GpuCall& batch, const Launch& launch) {
  return layout.general || batch.weights != nullptr
             ? launch_group<Schedule, true>(layout, batch, launch)
             : launch_group<Schedule, false>(layout, batch, launch);
}

template <class Schedule, bool General>
int load_one() {
  static_assert(sizeof(Block<Schedule, General>) <= 64 << 10);
  const int error = kernstamp::detail::load_kernels(pool_features<Schedule, General>);
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(pool_features<Schedule, General>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                              sizeof(Block<Schedule, General>));
}

template <class Schedule>
int load_group() {
  const int error = load_one<Schedule, false>();
  return error != cudaSuccess ? error : load_one<Schedule, true>();
}

template <class Schedule>
constexpr GroupEntry kGroupEntry = {Schedule::kBodies, std::size(Schedule::kBodies),
                                    pool_group<Schedule>};

template <class Schedule>
constexpr kernstamp::detail::KernelCode kGroupCode = {&kGroupEntry<Schedule>, load_group<Schedule>,
                                                      KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
