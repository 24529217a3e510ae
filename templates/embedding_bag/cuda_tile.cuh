// A row is cut into slices of a few bytes, one for a lane, and kLanes slices make a tile. A team of
// kLanes x kSplit lanes of one warp pools one tile of one bag. Its lanes first check one entry each
// and leave the row's address in shared memory, so that the loop over rows has no test or branch.
// Then kSplit rows are read side by side, and their sums combined at the end.
//
//   row of entry 0   | lane 0 | lane 1 | lane 2 | lane 3 | next tile ...    kLanes = 4
//   row of entry 1   | lane 4 | lane 5 | lane 6 | lane 7 | next tile ...    kSplit = 2
//   row of entry 2   | lane 0 | lane 1 | ...
#pragma once

#include "templates/embedding_bag/cuda_sharing.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

using kernstamp::detail::FaultSink;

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

// Each team has a task. A warp's teams have a bag each, or all share one piece of a long bag.
struct Task {
  std::int64_t bag;  // -1 for none
  int tile;
  int window;  // -1, unless it is a piece
};

// In a group, the feature takes the place of a fault's last number.
__device__ __attribute__((noinline)) void report_fault(const Call& table, const GpuCall& batch,
                                                       const FaultSink& faults, std::int64_t bag,
                                                       Range range, int feature) {
  Fault fault = fault_in_bag(table, batch, bag, range);
  if (feature >= 0 && is_of_an_entry(fault)) fault.numbers[3] = feature;
  report(faults, bag, fault);
}

template <class Slice>
__host__ __device__ int slices_in_row(const Call& table) {
  return (Slice::kDim > 0 ? Slice::kDim : static_cast<int>(table.dim)) / Slice::kColumns;
}

template <class Slice>
__host__ __device__ unsigned tiles_in_row(const Call& table) {
  return (slices_in_row<Slice>(table) + Slice::kLanes - 1) / Slice::kLanes;
}

// Slices that are not generated take their steps by this loop.
template <int Unroll, int Split, class Lane>
__device__ __forceinline__ void step_by_loop(Lane& lane, int entry) {
  typename Lane::Row rows[Unroll];
#pragma unroll
  for (int i = 0; i < Unroll; ++i) rows[i] = lane.fetch(entry + i * Split);
#pragma unroll
  for (const auto& row : rows) lane.add(row);
}

// `tile` is where the tile lies in row 0. Positional weights begin at `origin`, and others at 0.
template <class Slice, class Index, Pooling How>
__device__ __forceinline__ void add_rows(Lane<Slice, Index, How>& lane, const std::uint8_t* tile,
                                         Range range, std::int64_t origin) {
  constexpr std::int64_t kStaged = Lane<Slice, Index, How>::kStaged;
#pragma unroll
  for (float& acc : lane.acc) acc = How == Pooling::max ? -INFINITY : 0.0F;
#pragma unroll 1
  for (std::int64_t p = range.begin; __any_sync(kAllLanes, p < range.end); p += kStaged) {
    const int left = static_cast<int>(max(min(range.end - p, kStaged), std::int64_t{0}));
    __syncwarp();
    lane.check_entries(tile, p, p - origin, left);
    __syncwarp();
    int done = 0;
#pragma unroll 1
    do {
      Slice::step(lane, done + lane.member / Slice::kLanes);
      done += Slice::kSplit * Slice::kUnroll;
    } while (__any_sync(kAllLanes, done < left));
  }
}

// Joins the team's sums, and writes them to the output, or for a piece to its slot.
template <class Source, class Slice, class Index, Pooling How>
__device__ __forceinline__ void finish(const Source& source, Lane<Slice, Index, How>& lane,
                                       Task task, bool idle) {
  constexpr bool kIsMax = How == Pooling::max;
  constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  constexpr int kTileColumns = Slice::kLanes * Slice::kColumns;
  constexpr int kKept = Slice::kColumns > Slice::kSplit ? Slice::kColumns / Slice::kSplit : 1;
  constexpr int kCopies = Slice::kSplit * kKept / Slice::kColumns;  // lanes with the same column
  const int column =
      lane.member % Slice::kLanes * Slice::kColumns +
      combine<Slice::kColumns, kTeam / 2, Slice::kLanes>(
          lane.acc, lane.member, [](float a, float b) { return join(kIsMax, a, b); });
  if constexpr (!kIsMax && Slice::Format::kPairBytes > 0) {
    const float bias = sum_across<kTeam / 2, Slice::kLanes>(lane.bias);
#pragma unroll
    for (int i = 0; i < kKept; ++i) lane.acc[i] += bias;
  }
  const bool writes = !idle && lane.member / Slice::kLanes % kCopies == 0;
  const GpuCall& batch = source.batch;
  const std::int64_t first_column = std::int64_t{task.tile} * kTileColumns;

  if (task.window < 0) [[likely]] {
    if (kIsMax || source.table.mean) {
      const auto divisor = static_cast<double>(sum_across<kTeam / 2, 1>(lane.divisor));
      normalise<kKept>(lane.acc, kIsMax, divisor);
    }
    if (writes) store<kKept>(batch.element, source.out(task.bag), first_column + column, lane.acc);
    return;
  }
  const Sharing& sharing = batch.sharing;
  const int slot = slot_of(sharing, task.window, task.tile);
  const auto divisor = static_cast<double>(sum_across<kWarp / 2, 1>(lane.divisor));
  if (threadIdx.x % kWarp == 0) sharing.divisors[slot] = divisor;
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
#pragma unroll
    for (int distance = kWarp / 2; distance >= kTeam; distance /= 2) {
      lane.acc[i] = join(kIsMax, lane.acc[i], __shfl_xor_sync(kAllLanes, lane.acc[i], distance));
    }
    if (writes && threadIdx.x % kWarp < kTeam) {
      sharing.sums[slot * sharing.slot_floats + column + i] = lane.acc[i];
    }
  }
  finish_shared(source.table, batch, source.range(task.bag), task.window, task.tile,
                source.out(task.bag) + first_column * (batch.element == Element::f32 ? 4 : 2),
                static_cast<int>(min(source.table.dim - first_column, std::int64_t{kTileColumns})));
}

// A Source has the `table` and the `batch`, the number of its `feature` or -1, and for a bag its
// range(bag) and out(bag). `stages` has one for each team of this warp.
template <class Slice, class Index, Pooling How, class Source>
__device__ __forceinline__ void pool_tile(const Source& source, const FaultSink& faults, Task task,
                                          typename Lane<Slice, Index, How>::Stage* stages) {
  constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  const GpuCall& batch = source.batch;
  const int member = static_cast<int>(threadIdx.x % kTeam);
  const int team = static_cast<int>(threadIdx.x % kWarp / kTeam);

  // Every lane stays to the end, for the votes and shuffles. One past the row's end reads the
  // tile's first slice; one with no bag, an unsound bag or a shared one has no entries.
  const int first_slice = task.tile * Slice::kLanes;
  const bool past_row = first_slice + member % Slice::kLanes >= slices_in_row<Slice>(source.table);
  Range range = task.bag >= 0 ? source.range(task.bag) : Range{};
  const std::int64_t origin = batch.positional ? range.begin : 0;
  const bool unsound = task.bag >= 0 && !is_sound(batch, task.bag, range);
  const bool absent =
      task.bag < 0 || unsound || (task.window < 0 && length_of(range) > batch.sharing.longest);
  if (task.window >= 0) range = piece_of(batch.sharing, range, task.window, team, kWarp / kTeam);
  if (absent) range = {};

  const unsigned byte_in_tile = past_row ? 0 : member % Slice::kLanes * Slice::kBytes;
  Lane<Slice, Index, How> lane{source.table, batch,        stages[team],
                               member,       byte_in_tile, task.tile == 0};
  add_rows(lane, source.table.table + first_slice * Slice::kBytes, range, origin);
  const bool faulty = unsound || lane.faulty;
  if (const unsigned votes = __ballot_sync(kAllLanes, faulty); votes != 0) [[unlikely]] {
    if ((votes >> team * kTeam & kAllLanes >> (kWarp - kTeam)) != 0) lane.fill_with_nan();
  }
  finish(source, lane, task, past_row || (absent && !unsound));
  if (task.tile == 0 && faulty) {
    report_fault(source.table, batch, faults, task.bag, source.range(task.bag), source.feature);
  }
}

// Returns whether Pooling::sum can serve a sum or a mean.
__host__ __device__ inline bool is_plain_sum(const Call& table, const Call& batch) {
  return batch.weights == nullptr && !table.mapped && !table.minus_one && !batch.skip_bad;
}

template <class Slice>
bool takes_wide_loads(const Call& table) {
  const auto aligned = [](const std::uint8_t* first, std::int64_t stride, int piece) {
    return (reinterpret_cast<std::uintptr_t>(first) | stride) % piece == 0;
  };
  return aligned(table.table, table.row_stride, Slice::kPiece) &&
         aligned(table.pairs, table.pair_stride, Slice::kPairPiece) &&
         !(Slice::Format::kPairBytes == 8 && table.scale_first);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
