// Further warps find the long bags, and put their pieces together: see Sharing.
#pragma once

#include "templates/embedding_bag/cuda_normalize.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

__device__ __forceinline__ std::int64_t length_of(Range range) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(range.end) -
                                   static_cast<std::uint64_t>(range.begin));
}

// Returns the long bag that holds a window's first entry, or -1. The warp searches 32 ways at a
// time, and stops as soon as too few entries are left for one. `start(bag)` is a bag's offset.
template <class Start>
__device__ __forceinline__ std::int64_t find_long_bag(const GpuCall& batch, int window,
                                                      const Start& start) {
  const std::int64_t position = std::int64_t{window} << batch.sharing.shift;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  std::int64_t first = 0;
  std::int64_t end = batch.bags;
  while (true) {
    const std::int64_t step = (end - first + kWarp - 1) / kWarp;
    const Range part{start(min(first + lane * step, end)),
                     start(min(first + (lane + 1) * step, end))};
    const unsigned holders =
        __ballot_sync(kAllLanes, part.begin <= position && position < part.end &&
                                     length_of(part) > batch.sharing.longest);
    if (holders == 0) return -1;
    first += (__ffs(static_cast<int>(holders)) - 1) * step;
    if (step == 1) return is_sound(batch, first, {start(first), start(first + 1)}) ? first : -1;
    end = min(first + step, end);
  }
}

// Returns the first window that begins within a bag. Its piece also has the entries before that.
__device__ __forceinline__ int first_window(const Sharing& sharing, Range bag) {
  return static_cast<int>((bag.begin + (std::int64_t{1} << sharing.shift) - 1) >> sharing.shift);
}

// Returns the entries for one of a warp's `teams`.
__device__ __forceinline__ Range piece_of(const Sharing& sharing, Range bag, int window, int team,
                                          int teams) {
  const std::int64_t boundary = std::int64_t{window} << sharing.shift;
  const std::int64_t begin = window == first_window(sharing, bag) ? bag.begin : boundary;
  const std::int64_t end = min(boundary + (std::int64_t{1} << sharing.shift), bag.end);
  const std::int64_t each = (end - begin + teams - 1) / teams;
  return {min(begin + team * each, end), min(begin + (team + 1) * each, end)};
}

__device__ __forceinline__ int slot_of(const Sharing& sharing, int window, int tile) {
  return tile * sharing.windows + window;
}

// Returns whether this warp is the last of `count` to arrive, and so sees what all of them wrote.
__device__ __forceinline__ bool arrives_last(const Sharing& sharing, int counter_index, int count) {
  __threadfence();
  __syncwarp();
  bool last = false;
  if (threadIdx.x % kWarp == 0) {
    unsigned long long* counter = sharing.arrivals.counters + counter_index;
    atomicMax(counter, sharing.arrivals.zero);
    last = atomicAdd(counter, 1ULL) - sharing.arrivals.zero + 1 == static_cast<unsigned>(count);
  }
  last = __any_sync(kAllLanes, last);
  __threadfence();
  return last;
}

// Joins `count` slots, `step` apart, into the first. The order is fixed, whoever arrived when.
__device__ __forceinline__ void join_slots(const Sharing& sharing, int first, int count, int step,
                                           int columns, bool is_max) {
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  double divisor = 0;
  for (int i = lane; i < count; i += kWarp) divisor += __ldcg(sharing.divisors + first + i * step);
  divisor = sum_across<kWarp / 2, 1>(divisor);
  if (lane == 0) sharing.divisors[first] = divisor;
  for (int column = 4 * lane; column < columns; column += 4 * kWarp) {
    auto* sums = reinterpret_cast<float4*>(sharing.sums + first * sharing.slot_floats + column);
    float4 total = __ldcg(sums);
#pragma unroll 4
    for (int i = 1; i < count; ++i) {
      const float4 next = __ldcg(sums + i * step * (sharing.slot_floats / 4));
      total = make_float4(join(is_max, total.x, next.x), join(is_max, total.y, next.y),
                          join(is_max, total.z, next.z), join(is_max, total.w, next.w));
    }
    *sums = total;
  }
}

// Returns the result in one column of a joined slot.
__device__ __forceinline__ float result_at(const Call& table, const Sharing& sharing, bool is_max,
                                           int slot, int column) {
  float value = __ldcg(sharing.sums + slot * sharing.slot_floats + column);
  if (is_max || table.mean) divide<1>(&value, is_max, __ldcg(sharing.divisors + slot));
  return value;
}

// A warp calls this once it has written its slot. The last to arrive joins the slots, and stores
// the tile's `columns` at `out`; or it returns true, if they are left to normalize_shared().
template <bool MayNormalize = false>
__device__ __attribute__((noinline)) bool finish_shared(const Call& table, const GpuCall& batch,
                                                        Range bag, int window, int tile,
                                                        std::uint8_t* out, int columns) {
  const Sharing& sharing = batch.sharing;
  const bool is_max = table.pooling == Pooling::max;
  const int first = first_window(sharing, bag);
  const int pieces = static_cast<int>((bag.end - 1) >> sharing.shift) + 1 - first;
  for (int level = 0, step = 1; step < pieces; ++level, step *= Sharing::kFanIn) {
    const int leader = (window - first) / (step * Sharing::kFanIn) * (step * Sharing::kFanIn);
    const int count = min((pieces - leader + step - 1) / step, Sharing::kFanIn);
    const int slot = slot_of(sharing, first + leader, tile);
    if (!arrives_last(sharing, level * Sharing::kMaxSlots + slot, count)) return false;
    join_slots(sharing, slot, count, step, columns, is_max);
  }
  __syncwarp();
  if (MayNormalize && batch.normalize) return true;
  // With the test above, ptxas spills less if the first window is found again.
  const int slot = slot_of(sharing, MayNormalize ? first_window(sharing, bag) : first, tile);
  for (int column = static_cast<int>(threadIdx.x % kWarp); column < columns; column += kWarp) {
    const float value = result_at(table, sharing, is_max, slot, column);
    store<1>(batch.element, out, column, &value);
  }
  return false;
}

// The last warp to have joined a tile writes the whole row. A bag has two windows or more, and its
// joins leave the second one's upper counter free.
template <int TileColumns>
__device__ __attribute__((noinline)) void normalize_shared(const GpuCall& call, Range bag,
                                                           std::uint8_t* row) {
  const Sharing& sharing = call.sharing;
  const int first = first_window(sharing, bag);
  if (!arrives_last(sharing, Sharing::kMaxSlots + first + 1, sharing.tiles)) return;
  const auto value = [&](int column) {
    return result_at(call, sharing, call.pooling == Pooling::max,
                     slot_of(sharing, first, column / TileColumns), column % TileColumns);
  };
  const auto dim = static_cast<int>(call.dim);
  store_normalized(call.element, row, dim, kWarp, squares_of(dim, value), value);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
