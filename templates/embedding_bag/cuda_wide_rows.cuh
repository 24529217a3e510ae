// This kernel normalises rows that may have several tiles. A block takes one bag, and its warps
// take the tiles. They leave their results in shared memory, from where the row is scaled and
// stored.
#pragma once

#include "templates/embedding_bag/cuda_occupancy.cuh"
#include "templates/embedding_bag/cuda_tile.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// The buffer and the stages stay within the 48 KiB that any launch may have.
constexpr int kBufferColumns = 8192;
constexpr int kMostStageBytes = 16 << 10;
constexpr int kMostWarpsInBlock = 8;

// The loop over tiles takes a few registers more than one tile does.
template <class Slice, Pooling How>
constexpr int kWideRegisters =
    How == Pooling::sum || Slice::kRegisters > 56 ? Slice::kRegisters + 8 : 64;

// The blocks after the bags' share the long bags, and take a window each.
template <class Slice, class Index, Pooling How>
__global__ void __launch_bounds__(kMostWarpsInBlock* kWarp,
                                  resident_blocks(kWideRegisters<Slice, How>,
                                                  kMostWarpsInBlock* kWarp))
    pool_wide_rows(const __grid_constant__ GpuCall call, const __grid_constant__ FaultSink faults) {
  static_assert(Lane<Slice, Index, How>::kTeam == kWarp);
  constexpr int kTileColumns = Slice::kLanes * Slice::kColumns;
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  const auto warps = static_cast<int>(blockDim.x / kWarp);
  auto* const stages =
      reinterpret_cast<typename Lane<Slice, Index, How>::Stage*>(kernstamp::detail::dynamic_shared);
  auto* const buffer = reinterpret_cast<float*>(stages + warps);
  const auto buffered = [&](int column) { return buffer[column]; };

  Task task{blockIdx.x, 0, -1};
  if (task.bag >= call.bags) {
    task.window = static_cast<int>(task.bag - call.bags);
    task.bag = long_bag_at(call, task.window);
    if (task.bag < 0) return;
  } else if (const Range range = range_of(call, task.bag);
             length_of(range) > call.sharing.longest && is_sound(call, task.bag, range)) {
    return;
  }

  // A row that outgrows the buffer is pooled twice: for its length, and then to be stored.
  const auto dim = static_cast<int>(call.dim);
  const int span = task.window >= 0 ? dim : kBufferColumns;
  const int passes = dim <= span ? 1 : 2;
  double squares = 0;
#pragma unroll 1
  for (int pass = 0; pass < passes; ++pass) {
#pragma unroll 1
    for (int first = 0; first < dim; first += span) {
      const int columns = min(dim - first, span);
#pragma unroll 1
      for (int column = warp * kTileColumns; column < columns; column += warps * kTileColumns) {
        task.tile = (first + column) / kTileColumns;
        pool_tile<Slice, Index, How>(call, faults, task, stages + warp,
                                     ToBuffer{buffer + column % kBufferColumns, pass != 0});
      }
      if (task.window >= 0) return;
      __syncthreads();
      if (pass == 0) squares += squares_of(columns, buffered);
      if (pass == passes - 1) {
        store_normalized(call.element, out_of(call, task.bag) + first * bytes_of(call.element),
                         columns, warps * kWarp, squares, buffered);
      }
      if (passes != 1) __syncthreads();
    }
  }
}

// To spare the build, only the widest floats have a kernel for plain sums. A slice of under a word,
// and the narrowest of an any-size kernel, always load as if unaligned.
template <class NamedSlice, bool IsLast>
class WideRows {
  using Slice = Unnamed<NamedSlice>;
  using Index =
      std::conditional_t<IsLast && (Slice::kDim == 0 || Slice::kBytes < 4), Unaligned, AnyIndex>;
  using Fallback = std::conditional_t<IsLast, Unaligned, Index>;
  static constexpr Pooling kPlain =
      Slice::Format::kPairBytes == 0 && Slice::kBytes == 16 ? Pooling::sum : Pooling::weighted;

 public:
  static int pool(const GpuCall& call, const Launch& launch) {
    const bool is_max = call.pooling == Pooling::max;
    auto kernel = is_max               ? pool_wide_rows<Slice, Index, Pooling::max>
                  : is_plain_sum(call) ? pool_wide_rows<Slice, Index, kPlain>
                                       : pool_wide_rows<Slice, Index, Pooling::weighted>;
    if (!takes_wide_loads<Slice>(call)) {
      kernel = is_max ? pool_wide_rows<Slice, Fallback, Pooling::max>
                      : pool_wide_rows<Slice, Fallback, Pooling::weighted>;
    }
    constexpr int kStageBytes = sizeof(typename Lane<Slice, Index, Pooling::weighted>::Stage);
    constexpr int kFitting = kMostStageBytes / kStageBytes;
    constexpr int kMostWarps = kFitting < kMostWarpsInBlock ? kFitting : kMostWarpsInBlock;
    const auto tiles = static_cast<int>(tiles_in_row<Slice>(call));
    const int tiles_a_warp = (tiles + kMostWarps - 1) / kMostWarps;
    const int warps = (tiles + tiles_a_warp - 1) / tiles_a_warp;
    const std::size_t columns = call.dim < kBufferColumns ? call.dim : kBufferColumns;
    const kernstamp::detail::Grid grid{call.bags + call.sharing.windows, warps * kWarp,
                                       std::size_t{kStageBytes} * warps + columns * sizeof(float)};
    return static_cast<int>(launch_grid(kernel, grid, launch, call, launch.faults));
  }

  static int load() {
    return kernstamp::detail::load_kernels(pool_wide_rows<Slice, Index, kPlain>,
                                           pool_wide_rows<Slice, Index, Pooling::weighted>,
                                           pool_wide_rows<Slice, Index, Pooling::max>,
                                           pool_wide_rows<Slice, Fallback, Pooling::weighted>,
                                           pool_wide_rows<Slice, Fallback, Pooling::max>);
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
