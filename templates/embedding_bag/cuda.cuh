// This kernel pools one table. Generated code supplies the Slice.
#pragma once

#include "templates/embedding_bag/cuda_occupancy.cuh"
#include "templates/embedding_bag/cuda_tile.cuh"
#include "templates/embedding_bag/cuda_wide_rows.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// A batch that cannot fill the GPU waits for latency. So more entries are checked, and more rows
// read, at a time. The order of addition is the same.
template <class Slice>
struct SmallBatch : Slice {
  // Half as many warps hold these, so each can keep twice the rows in flight.
  static constexpr bool kDeep = Slice::kLanes == 8 && Slice::kSplit == 2 && Slice::kColumns <= 4;
  static constexpr int kRegisters = kDeep ? 128 : 96;
  static constexpr int kUnroll = kDeep ? 24 : 12;
  // The rounds make whole steps, and 48 entries or more for most teams.
  static constexpr int kRounds = Slice::kLanes == 1                                         ? 12
                                 : Slice::kLanes == 2 || Slice::kLanes * Slice::kSplit < 16 ? 6
                                                                                            : 3;
  static_assert(kRounds * Slice::kLanes % kUnroll == 0);

  template <class Lane>
  static __device__ __forceinline__ void step(Lane& lane, int entry) {
    step_by_loop<kUnroll, Slice::kSplit>(lane, entry);
  }
};

constexpr int kSmallBatchWarpsPerSm = 16;  // This leaves some for the long bags.

// It pays only on short rows of floats: others already keep enough in flight, or wait for the ALU.
template <class Slice>
using ForFewBags =
    std::conditional_t<Slice::Format::kPairBytes == 0 && Slice::kLanes <= 8 && Slice::kSplit <= 4,
                       SmallBatch<Slice>, Slice>;

// The blocks from `bag_blocks` on share the long bags. Coming last, they cost least if none is.
template <class Slice, class Index, Pooling How>
__global__ void __launch_bounds__(Slice::kThreads,
                                  resident_blocks(How == Pooling::sum || Slice::kRegisters > 64
                                                      ? Slice::kRegisters
                                                      : 64,
                                                  Slice::kThreads))
    pool_bags(const __grid_constant__ GpuCall call, const __grid_constant__ FaultSink faults,
              unsigned bag_blocks) {
  using ThisLane = Lane<Slice, Index, How>;
  constexpr int kTeams = Slice::kThreads / ThisLane::kTeam;
  __shared__ typename ThisLane::Stage stages[kTeams];
  const unsigned tiles = tiles_in_row<Slice>(call);
  auto* const own = stages + threadIdx.x / kWarp * (kWarp / ThisLane::kTeam);
  Task task{};
  if (blockIdx.x < bag_blocks) [[likely]] {
    const std::uint64_t team = std::uint64_t{blockIdx.x} * kTeams + threadIdx.x / ThisLane::kTeam;
    task = {static_cast<std::int64_t>(team / tiles), static_cast<int>(team % tiles), -1};
    if (task.bag >= call.bags) task.bag = -1;
    // A plain sum gets a copy of its own, with no test for pieces in it.
    if constexpr (How == Pooling::sum) return pool_tile<Slice, Index, How>(call, faults, task, own);
  } else {
    const unsigned warp =
        (blockIdx.x - bag_blocks) * (Slice::kThreads / kWarp) + threadIdx.x / kWarp;
    task = {-1, static_cast<int>(warp % tiles), static_cast<int>(warp / tiles)};
    if (task.window >= call.sharing.windows) return;
    task.bag = long_bag_at(call, task.window);
    if (task.bag < 0) return;
    if (task.window < 0) __builtin_unreachable();
  }
  pool_tile<Slice, Index, How>(call, faults, task, own);
}

// Calls `use(slice, is_last)` with the first slice that divides the row, and whose loads the
// table's alignment allows; or with the last.
template <class Slice, class... Narrower>
auto with_slice(const Call& call, const auto& use) {
  if constexpr (sizeof...(Narrower) > 0) {
    if (!takes_wide_loads<Slice>(call) || call.dim % Slice::kColumns != 0) {
      return with_slice<Narrower...>(call, use);
    }
  }
  return use(Slice{}, std::bool_constant<sizeof...(Narrower) == 0>{});
}

template <class... Slices>
Tiling tiling(const Call& call) {
  return with_slice<Slices...>(call, [&]<class Slice>(Slice, bool) {
    return Tiling{tiles_in_row<Slice>(call), Slice::kLanes * Slice::kColumns};
  });
}

template <class Index, class... Slices>
int pool(const GpuCall& call, const Launch& launch) {
  return with_slice<Slices...>(
      call, [&]<class Slice, bool IsLast>(Slice, std::bool_constant<IsLast>) {
        if constexpr (!kOneTile<Slice>) {
          if (call.normalize) return WideRows<Slice, IsLast>::pool(call, launch);
        }
        constexpr int kTeams = Slice::kThreads / (Slice::kLanes * Slice::kSplit);
        constexpr int kWarps = Slice::kThreads / kWarp;
        const std::int64_t blocks = (call.bags * tiles_in_row<Slice>(call) + kTeams - 1) / kTeams;
        auto kernel = call.pooling == Pooling::max ? pool_bags<Slice, Index, Pooling::max>
                                                   : pool_bags<Slice, Index, Pooling::weighted>;
        if (call.pooling == Pooling::sum && is_plain_sum(call)) {
          const bool few = blocks * kWarps <= kSmallBatchWarpsPerSm * launch.multiprocessors;
          kernel = few ? pool_bags<ForFewBags<Slice>, Index, Pooling::sum>
                       : pool_bags<Slice, Index, Pooling::sum>;
        }
        if constexpr (IsLast) {
          if (!takes_wide_loads<Slice>(call)) {
            kernel = call.pooling == Pooling::max
                         ? pool_bags<Unnamed<Slice>, Unaligned, Pooling::max>
                         : pool_bags<Unnamed<Slice>, Unaligned, Pooling::weighted>;
          }
        }
        const int more = (call.sharing.windows * call.sharing.tiles + kWarps - 1) / kWarps;
        return static_cast<int>(launch_kernel(kernel, blocks + more, Slice::kThreads, launch, call,
                                              launch.faults, static_cast<unsigned>(blocks)));
      });
}

template <class Index, class Slice, class... Narrower>
int load_all() {
  int error = kernstamp::detail::load_kernels(
      pool_bags<ForFewBags<Slice>, Index, Pooling::sum>, pool_bags<Slice, Index, Pooling::sum>,
      pool_bags<Slice, Index, Pooling::weighted>, pool_bags<Slice, Index, Pooling::max>);
  if constexpr (!kOneTile<Slice>) {
    if (error == cudaSuccess) error = WideRows<Slice, sizeof...(Narrower) == 0>::load();
  }
  if (error != cudaSuccess) return error;
  if constexpr (sizeof...(Narrower) > 0) {
    return load_all<Index, Narrower...>();
  } else {
    return kernstamp::detail::load_kernels(pool_bags<Unnamed<Slice>, Unaligned, Pooling::weighted>,
                                           pool_bags<Unnamed<Slice>, Unaligned, Pooling::max>);
  }
}

template <class Index, class... Slices>
constexpr CudaEntry kEntry = {tiling<Slices...>, pool<Index, Slices...>};

template <class Index, class... Slices>
constexpr kernstamp::detail::KernelCode kCode = {
    &kEntry<Index, Slices...>, load_all<Index, Slices...>, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
