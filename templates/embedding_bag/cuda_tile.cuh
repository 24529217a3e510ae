// This is the walk over one table's bags. kLanes slices of a row make a tile, and a team of
// kLanes x kSplit lanes of one warp pools one tile of one bag. Its lanes first check one entry each
// and leave the row's address in shared memory, so that the loop over rows has no test or branch.
// Then kSplit rows are read side by side, and their sums combined at the end.
//
//   row of entry 0   | lane 0 | lane 1 | lane 2 | lane 3 | next tile ...    kLanes = 4
//   row of entry 1   | lane 4 | lane 5 | lane 6 | lane 7 | next tile ...    kSplit = 2
//   row of entry 2   | lane 0 | lane 1 | ...
#pragma once

#include "templates/embedding_bag/cuda_lane.cuh"
#include "templates/embedding_bag/cuda_sharing.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Each team has a task. A warp's teams have a bag each, or all share one piece of a long bag.
struct Task {
  std::int64_t bag;  // -1 for none
  int tile;
  int window;  // -1, unless it is a piece
};

// A tile's result goes to the output, or else to a buffer until its row's length is known.
struct ToOutput {
  static constexpr bool kBuffered = false;
  static constexpr bool repeated = false;
};
struct ToBuffer {
  static constexpr bool kBuffered = true;
  float* tile;
  bool repeated;  // The tile was pooled before, and its skipped indices were counted then.
};

// Where this holds, a row is normalised in its team's registers.
template <class Slice>
constexpr bool kOneTile = Slice::kDim > 0 && Slice::kDim <= Slice::kLanes* Slice::kColumns;

__device__ __forceinline__ Range range_of(const Call& call, std::int64_t bag) {
  if (call.bag_size != 0) return {bag * call.bag_size, (bag + 1) * call.bag_size};
  return offset_range(call, bag);
}

__device__ __forceinline__ std::int64_t long_bag_at(const GpuCall& call, int window) {
  return find_long_bag(call, window, [&](std::int64_t bag) {
    return call.bag_size != 0 ? bag * call.bag_size : offset_at(call, bag);
  });
}

__device__ __forceinline__ std::uint8_t* out_of(const Call& call, std::int64_t bag) {
  return reinterpret_cast<std::uint8_t*>(call.out) + bag * call.out_stride;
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
  decltype(lane.fetch(0)) rows[Unroll];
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

// Joins the team's sums, and writes them to their destination, or for a piece to its slot.
template <class Slice, class Index, Pooling How, class Destination>
__device__ __forceinline__ void finish(const GpuCall& call, Lane<Slice, Index, How>& lane,
                                       Task task, bool idle, Destination to) {
  constexpr bool kIsMax = How == Pooling::max;
  constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  constexpr int kTileColumns = Slice::kLanes * Slice::kColumns;
  constexpr int kKept = Slice::kColumns > Slice::kSplit ? Slice::kColumns / Slice::kSplit : 1;
  constexpr int kCopies = Slice::kSplit * kKept / Slice::kColumns;  // lanes with the same column
  const int column =
      lane.member % Slice::kLanes * Slice::kColumns +
      combine<Slice::kColumns, kTeam / 2, Slice::kLanes>(
          lane.acc, lane.member, [](float a, float b) { return join(kIsMax, a, b); });
  if constexpr (!kIsMax && Slice::Format::kHasBias) {
    const float bias = sum_across<kTeam / 2, Slice::kLanes>(lane.bias);
#pragma unroll
    for (int i = 0; i < kKept; ++i) lane.acc[i] += bias;
  }
  const bool writes = !idle && lane.member / Slice::kLanes % kCopies == 0;
  const std::int64_t first_column = std::int64_t{task.tile} * kTileColumns;

  if (task.window < 0) [[likely]] {
    if (kIsMax || call.mean) {
      const auto divisor = static_cast<double>(sum_across<kTeam / 2, 1>(lane.divisor));
      divide<kKept>(lane.acc, kIsMax, divisor);
    }
    if constexpr (Destination::kBuffered) {
#pragma unroll
      for (int i = 0; i < kKept; ++i) {
        if (writes) to.tile[column_of<Slice>(column + i)] = lane.acc[i];
      }
    } else {
      if (kOneTile<Slice> && call.normalize) normalize_in_team<kKept, kTeam>(lane.acc, writes);
      if (writes)
        store_sums<Slice, kKept>(call.element, out_of(call, task.bag), first_column, column,
                                 lane.acc);
    }
    return;
  }
  const Sharing& sharing = call.sharing;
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
      sharing.sums[slot * sharing.slot_floats + column_of<Slice>(column + i)] = lane.acc[i];
    }
  }
  constexpr bool kMayNormalize = Destination::kBuffered || kOneTile<Slice>;
  const bool normalizes = finish_shared<kMayNormalize>(
      call, call, range_of(call, task.bag), task.window, task.tile,
      out_of(call, task.bag) + first_column * bytes_of(call.element),
      static_cast<int>(min(call.dim - first_column, std::int64_t{kTileColumns})));
  if (kMayNormalize && normalizes) {
    normalize_shared<kTileColumns>(call, range_of(call, task.bag), out_of(call, task.bag));
  }
}

// `stages` has one for each team of this warp.
template <class Slice, class Index, Pooling How, class Destination = ToOutput>
__device__ __forceinline__ void pool_tile(const GpuCall& call, const FaultSink& faults, Task task,
                                          typename Lane<Slice, Index, How>::Stage* stages,
                                          Destination to = {}) {
  constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  const int member = static_cast<int>(threadIdx.x % kTeam);
  const int team = static_cast<int>(threadIdx.x % kWarp / kTeam);

  // Every lane stays to the end, for the votes and shuffles. One past the row's end reads the
  // tile's first slice; one with no bag, an unsound bag or a shared one has no entries.
  const int first_slice = task.tile * Slice::kLanes;
  const bool past_row = first_slice + member % Slice::kLanes >= slices_in_row<Slice>(call);
  Range range = task.bag >= 0 ? range_of(call, task.bag) : Range{};
  const std::int64_t origin = call.positional ? range.begin : 0;
  const bool unsound = task.bag >= 0 && !is_sound(call, task.bag, range);
  const bool absent =
      task.bag < 0 || unsound || (task.window < 0 && length_of(range) > call.sharing.longest);
  if (task.window >= 0) range = piece_of(call.sharing, range, task.window, team, kWarp / kTeam);
  if (absent) range = {};

  // Only blocks make a slice's place in its tile depend on the tile.
  const unsigned base = Slice::Format::kBlock != 0 ? first_slice : 0;
  const unsigned slice = base + (past_row ? 0 : member % Slice::kLanes);
  Lane<Slice, Index, How> lane{call,
                               stages[team],
                               member,
                               codes_at<Slice>(slice) - block_at<Slice>(base),
                               pair_at<Slice>(slice) - block_at<Slice>(base),
                               task.tile == 0 && !to.repeated};
  add_rows(lane, call.table + block_at<Slice>(first_slice), range, origin);
  const bool faulty = unsound || lane.faulty;
  if (const unsigned votes = __ballot_sync(kAllLanes, faulty); votes != 0) [[unlikely]] {
    if ((votes >> team * kTeam & kAllLanes >> (kWarp - kTeam)) != 0) lane.fill_faulty_row();
  }
  finish(call, lane, task, past_row || (absent && !unsound), to);
  if (task.tile == 0 && faulty) {
    report_fault<How != Pooling::sum>(call, call, faults, task.bag, range_of(call, task.bag), -1);
  }
}

// Returns whether Pooling::sum can serve a sum or a mean.
inline bool is_plain_sum(const TableCall& call) {
  return call.weights == nullptr && !call.mapped && !call.minus_one && !call.skip_bad &&
         call.mask.values == nullptr;
}

template <class Slice>
bool takes_wide_loads(const Call& table) {
  return allows_loads(table, Slice::kPiece, Slice::kPairPiece, Slice::kShifted) &&
         !(Slice::Format::kF32Pair && table.scale_first);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
