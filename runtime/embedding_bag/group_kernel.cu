// Each warp looks up its feature, and runs the variant of pool_tile() for that table. No variant
// splits a bag's rows between lanes, so all of them add in the same order.

#include "embedding_bag/group_kernel.h"
#include "embedding_bag/with_format.cuh"
#include "kernstamp/embedding_bag.h"
#include "templates/embedding_bag/cuda_tile.cuh"

namespace kernstamp::embedding_bag::detail {
namespace gpu {
namespace {

constexpr int kThreads = 64;
constexpr int kRegisters = 80;

template <class Decoder, int Bytes, int Lanes, class Access>
struct Shape {
  using Format = Decoder;
  using Index = Access;
  static constexpr int kDim = 0;
  static constexpr int kSplit = 1;
  static constexpr int kUnroll = Format::kPairBytes == 0 ? 8 : 4;
  static constexpr int kLanes = Lanes;
  static constexpr int kRounds = 2;
  static constexpr int kBytes = Bytes;
  static constexpr int kColumns = Bytes * 8 / Format::kBits;
  enum : std::uint8_t { kPiece = Bytes, kPairPiece = 1 };  // where Access is not Unaligned

  template <class Lane>
  static __device__ __forceinline__ void step(Lane& lane, int entry) {
    step_by_loop<kUnroll, kSplit>(lane, entry);
  }

  template <int Column = 0, class Join>
  static __device__ __forceinline__ void add(float* acc, const std::uint32_t* words, Join join) {
    constexpr int kInWord = 32 / Format::kBits;
    acc[Column] =
        join(acc[Column], Format::template field<Column % kInWord>(words[Column / kInWord]));
    if constexpr (Column + 1 < kColumns) add<Column + 1>(acc, words, join);
  }
};

// Each format has wide slices for long rows and for short ones, and a slice that fits any row.
template <class Format, int Kind>
using ShapeOf = std::conditional_t<
    Kind == 2, Shape<Format, (Format::kBits + 7) / 8, 16, Unaligned>,
    Shape<Format,
          Format::kBits >= 16  ? 16
          : Format::kBits == 8 ? 8
                               : 4,
          Kind == 0 ? 16 : 4, std::conditional_t<Format::kPairBytes == 0, AnyIndex, Unaligned>>>;

// Plain sums of long, aligned rows are the commonest, and get a copy of their own. It checks a bag
// of some length in one go, which a small batch would otherwise wait for.
template <class Format>
struct PlainSum : ShapeOf<Format, 0> {
  using Index = AnyIndex;
  static constexpr int kUnroll = 8;
  static constexpr int kRounds = Format::kPairBytes == 0 ? 8 : 4;
  static constexpr int kPairPiece = Format::kPairBytes == 0 ? 1 : Format::kPairBytes;

  template <class Lane>
  static __device__ __forceinline__ void step(Lane& lane, int entry) {
    step_by_loop<kUnroll, 1>(lane, entry);
  }
};

struct OneFeature {
  const Call& table;
  const GpuCall& batch;
  const GpuFeature& own;
  std::int64_t samples;
  int feature;

  __device__ Range range(std::int64_t bag) const {
    if (batch.bag_size == 0) return offset_range(batch, bag);
    const std::int64_t begin = own.size_before * samples + sample(bag) * table.bag_size;
    return {begin, begin + table.bag_size};
  }
  __device__ std::uint8_t* out(std::int64_t bag) const {
    return reinterpret_cast<std::uint8_t*>(batch.out) + sample(bag) * batch.out_stride +
           own.column * (batch.element == Element::f32 ? 4 : 2);
  }
  __device__ std::int64_t sample(std::int64_t bag) const { return bag - feature * samples; }
};

__device__ OneFeature feature_of(const GroupLayout& layout, const GpuCall& batch, int feature) {
  const GpuFeature& own = layout.features[feature];
  return {own.table, batch, own, layout.samples, feature};
}

// This has room for the stages of any variant.
struct alignas(16) WarpStages {
  using Largest = Lane<PlainSum<Codes<8>>, AnyIndex, Pooling::sum>;
  Largest::Stage stages[kWarp / Largest::kTeam];
};

template <class Shape, Pooling How>
__device__ __forceinline__ void pool(const OneFeature& source, const FaultSink& faults, Task task,
                                     WarpStages& memory) {
  using Stage = typename Lane<Shape, typename Shape::Index, How>::Stage;
  static_assert(sizeof(Stage) * (kWarp / Shape::kLanes) <= sizeof memory);
  pool_tile<Shape, typename Shape::Index, How>(source, faults, task,
                                               reinterpret_cast<Stage*>(&memory));
}

// `first_team` counts teams within a round. A piece of a long bag has no use for it.
template <class Shape>
__device__ __forceinline__ void pool_as(const OneFeature& source, const FaultSink& faults,
                                        Task task, unsigned first_team, WarpStages& memory) {
  if (task.window < 0) {
    const unsigned team = first_team + threadIdx.x % kWarp / Shape::kLanes;
    const auto tiles = static_cast<unsigned>(source.own.tiles);
    const std::int64_t sample = task.bag + (tiles == 1 ? team : team / tiles);
    task.tile = tiles == 1 ? 0 : static_cast<int>(team % tiles);
    task.bag = sample < source.samples ? source.feature * source.samples + sample : -1;
    if (!__any_sync(kAllLanes, task.bag >= 0)) return;
  }
  if (source.table.pooling == Pooling::max) {
    return pool<Shape, Pooling::max>(source, faults, task, memory);
  }
  if constexpr (std::is_same_v<Shape, ShapeOf<typename Shape::Format, 0>>) {
    if (task.window < 0 && source.own.aligned && is_plain_sum(source.table, source.batch)) {
      task.window = -1;  // so that this copy has no test for pieces in it
      return pool<PlainSum<typename Shape::Format>, Pooling::sum>(source, faults, task, memory);
    }
  }
  pool<Shape, Pooling::weighted>(source, faults, task, memory);
}

// nvcc would leave a lambda of this size out of line. Every thread would then write the captures to
// its stack, and that is as much traffic as the rows of a small batch.
struct PoolFormat {
  const OneFeature& source;
  const FaultSink& faults;
  Task task;
  unsigned first_team;
  WarpStages& memory;

  template <class Format>
  __device__ __forceinline__ void operator()(Format) const {
    if (source.own.variant == 0) {
      pool_as<ShapeOf<Format, 0>>(source, faults, task, first_team, memory);
    } else if (source.own.variant == 1) {
      pool_as<ShapeOf<Format, 1>>(source, faults, task, first_team, memory);
    } else {
      pool_as<ShapeOf<Format, 2>>(source, faults, task, first_team, memory);
    }
  }
};

// The warps from `bag_warps` on share the long bags.
__global__ void __launch_bounds__(kThreads, resident_blocks(kRegisters, kThreads))
    pool_features(const __grid_constant__ GroupLayout layout, const __grid_constant__ GpuCall batch,
                  const __grid_constant__ FaultSink faults, unsigned bag_warps) {
  __shared__ WarpStages stages[kThreads / kWarp];
  const unsigned warp = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  WarpTask warp_task{};
  Task task{};
  if (warp < bag_warps) [[likely]] {
    warp_task = layout.warp_tasks[warp % layout.warps_in_round];
    // Until pool_as() finds the team's bag, `bag` holds the round's first sample.
    task = {std::int64_t{warp / layout.warps_in_round} * kSamplesInRound, 0, -1};
  } else {
    const Sharing& sharing = batch.sharing;
    const auto slot = static_cast<int>(warp - bag_warps);
    if (slot >= sharing.windows * sharing.tiles) return;
    task = {-1, slot % sharing.tiles, slot / sharing.tiles};
    task.bag = find_long_bag(batch, task.window, [&](std::int64_t bag) {
      if (batch.bag_size == 0) return integer_at(batch.bounds, batch.wide_bounds, bag);
      if (bag == batch.bags) return batch.index_count;
      return feature_of(layout, batch, static_cast<int>(bag / layout.samples)).range(bag).begin;
    });
    if (task.bag < 0) return;
    warp_task.feature = static_cast<int>(task.bag / layout.samples);
    if (task.tile >= layout.features[warp_task.feature].tiles) return;
  }
  const OneFeature source = feature_of(layout, batch, warp_task.feature);
  WarpStages& memory = stages[threadIdx.x / kWarp];
  with_format(source.table.format, PoolFormat{source, faults, task,
                                              static_cast<unsigned>(warp_task.first_team), memory});
}

template <class Format, int Kind>
Variant describe(const Call& table) {
  using Own = ShapeOf<Format, Kind>;
  return {Kind,
          takes_wide_loads<PlainSum<Format>>(table),
          kWarp / Own::kLanes,
          {tiles_in_row<Own>(table), Own::kLanes * Own::kColumns}};
}

int load() { return kernstamp::detail::load_kernels(pool_features); }

}  // namespace
}  // namespace gpu

Variant variant_for(const Call& table) {
  Variant variant{};
  gpu::with_format(table.format, [&]<class Format>(Format) {
    using Wide = gpu::ShapeOf<Format, 0>;
    const bool readable = Format::kPairBytes != 0 || gpu::takes_wide_loads<Wide>(table);
    variant = !readable || table.dim % Wide::kColumns != 0 ? gpu::describe<Format, 2>(table)
              : gpu::slices_in_row<Wide>(table) <= 8       ? gpu::describe<Format, 1>(table)
                                                           : gpu::describe<Format, 0>(table);
  });
  return variant;
}

int pool_group(const GroupLayout& layout, const GpuCall& batch, const Launch& launch) {
  constexpr int kWarps = gpu::kThreads / gpu::kWarp;
  const std::int64_t rounds = (layout.samples + kSamplesInRound - 1) / kSamplesInRound;
  const std::int64_t bag_warps = rounds * layout.warps_in_round;
  const std::int64_t warps = bag_warps + batch.sharing.windows * batch.sharing.tiles;
  if (warps > INT_MAX) return cudaErrorInvalidConfiguration;
  return launch_kernel(gpu::pool_features, (warps + kWarps - 1) / kWarps, gpu::kThreads, launch,
                       layout, batch, launch.faults, static_cast<unsigned>(bag_warps));
}

const kernstamp::detail::KernelCode kGroupCode = {nullptr, gpu::load, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace kernstamp::embedding_bag::detail
