// Sums each row's gradient on a GPU, in an order that depends only on the batch.
//
//   chunk     |    0    |    1    |    2    |    3    |
//   keys      |a a b c c|c c c c c|c c d e e|e f g g h|
//   slots              T|H        |H      T |H
//
// A warp finishes the runs that lie within its chunk. For a run that crosses an end, it leaves a
// partial sum in its head slot (H) or its tail slot (T). The warp that arrives last adds up to 32
// of those, in their order, and so on up a tree. The warp at the root finishes the row.
#pragma once

#include <cstdint>

#include "templates/training/cuda_chunk.cuh"

namespace kernstamp::training::detail {
namespace {

constexpr int kWarps = 4;        // in a block
constexpr int kTermsAtOnce = 2;  // A lane loads so many beside a row, and twice as many with none.

template <class Finish, class Team>
class ChunkSums {
 public:
  __device__ ChunkSums(const GpuSums& call, Chunk<Team>& chunk, std::uint32_t number)
      : call_(call), chunk_(chunk), number_(number), ends_(chunk.read(call, number)) {}

  __device__ __forceinline__ void run() {
    if (ends_.runs == 0) return;
    const int last = ends_.runs - 1;
    const bool has_head = ends_.first_began_before;
    const bool has_tail = ends_.last_goes_on && !(has_head && last == 0);
    const int first_side = has_head ? 0 : 1, end_side = has_tail ? 2 : 1;
#pragma unroll 1
    for (int side = first_side; side < end_side; ++side) leave_partial_sum(side * last, side);
    if (has_head || has_tail) __threadfence();
    for (int run = has_head ? 1 : 0, end = has_tail ? last : last + 1; run < end;) {
      run = finish_runs_of_one_table(run, end);
    }
#pragma unroll 1
    for (int side = first_side; side < end_side; ++side) join(side * last, side);
  }

 private:
  static constexpr std::uint32_t kFanIn = kLanes;

  [[nodiscard]] __device__ const FeatureLayout& feature_of(int run) const {
    return call_.batch.features[chunk_.features[run]];
  }
  [[nodiscard]] __device__ float* slot(std::uint32_t chunk, int side) const {
    return call_.partial_sums + (2 * std::int64_t{chunk} + side) * call_.slot_floats;
  }

  template <class Sum>
  __device__ __forceinline__ void finish(const Destination& to, const Team& team, int table,
                                         int run, bool has_row, const Sum& sum) const {
    const auto rank = [&] {
      const int own = run - (ends_.first_began_before ? 1 : 0);
      return call_.chunk_ranks[number_] + own - call_.table_ranks[table];
    };
    Finish::finish(call_, to, team, has_row, chunk_.runs[run].key - to.first_key, rank, sum);
  }

  // Returns the first run of the next table.
  __device__ __forceinline__ int finish_runs_of_one_table(int first, int end) const {
    const FeatureLayout& feature = feature_of(first);
    const std::uint32_t end_key = feature.first_key + static_cast<std::uint32_t>(feature.rows);
    while (chunk_.runs[end - 1].key >= end_key) --end;
    Destination to = call_.to[feature.table];
    if (to.data == nullptr) return end;
    // Each kind of element gets a loop of its own, with no branch on it.
    if (to.element == Element::f32) {
      to.element = Element::f32;
      finish_runs(to, feature, first, end);
    } else {
      to.element = to.element == Element::f16 ? Element::f16 : Element::bf16;
      finish_runs(to, feature, first, end);
    }
    return end;
  }

  // The teams take the runs in turn.
  __device__ __forceinline__ void finish_runs(const Destination& to, const FeatureLayout& feature,
                                              int first, int end) const {
    const Team team(feature.dim);
    const int table = feature.table, step = team.in_a_warp();
#pragma unroll 1
    for (; first < end; first += step) {
      if (const int next = first + step + team.number(); next < end) {
        Finish::prepare(to, team, chunk_.runs[next].key - to.first_key);
      }
      const int run = min(first + team.number(), end - 1);
      const int from = chunk_.runs[run].first, until = chunk_.runs[run + 1].first;
      finish(to, team, table, run, first + team.number() < end, [&](int column) {
        return chunk_.template sum<kTermsAtOnce>(team, from, until, 1, column);
      });
    }
  }

  // All teams share the terms, and the first stores their sum.
  __device__ __forceinline__ void store_sum(int first, int end, int dim, float* to) const {
    const Team team(dim);
#pragma unroll 1
    for (int tile = 0; tile < dim; tile += Team::kTile) {
      const int column = tile + team.first_column;
      auto sum = chunk_.template sum<2 * kTermsAtOnce>(
          team, first + team.number(), column < dim ? end : 0, team.in_a_warp(), column);
#pragma unroll 1
      for (int distance = team.lanes(); distance < kLanes; distance *= 2) {
        for (auto& slice : sum.at) {
          for (float& value : slice) value += __shfl_xor_sync(kAllLanes, value, distance);
        }
      }
      if (team.number() == 0 && column < dim) team.store_shared(to, column, sum);
    }
  }

  __device__ __forceinline__ void leave_partial_sum(int run, int side) const {
    const FeatureLayout& feature = feature_of(run);
    if (call_.to[feature.table].data == nullptr) return;
    store_sum(chunk_.runs[run].first, chunk_.runs[run + 1].first, feature.dim, slot(number_, side));
  }

  // The run's pieces are numbered from its first chunk. At each level, the first of 32 pieces that
  // lie `span` apart takes their sum. The head counter of the second is free to count their
  // arrival.
  __device__ __forceinline__ void join(int run, int side) const {
    const FeatureLayout& feature = feature_of(run);
    const Destination& to = call_.to[feature.table];
    if (to.data == nullptr) return;
    const std::uint32_t key = chunk_.runs[run].key;
    const std::uint32_t* keys = call_.batch.keys;
    std::uint32_t piece = side == 1 ? 0 : count_while([&](std::uint64_t back) {
      return back < number_ && keys[(number_ - back) * call_.chunk - 1] == key;
    });
    const bool goes_on = ends_.last_goes_on && run == ends_.runs - 1;
    const std::uint32_t last =
        piece + (!goes_on ? 0 : count_while([&](std::uint64_t on) {
          return number_ + 1 + on < call_.chunks && keys[(number_ + 1 + on) * call_.chunk] == key;
        }));
    const std::uint32_t origin = number_ - piece;
    const auto slot_of = [&](std::uint32_t own) { return slot(origin + own, own == 0 ? 1 : 0); };

    std::uint32_t members = 0;
#pragma unroll 1
    for (int shift = 0;; shift += 5) {
      piece = piece >> shift >> 5 << 5 << shift;
      members = min(kFanIn, ((last - piece) >> shift) + 1);
      if (members == 1) continue;
      __syncwarp();
      std::uint32_t earlier = 0;
      if (lane_number() == 0)
        earlier = atomicAdd(call_.arrivals + origin + piece + (1U << shift), 1U);
      if (__shfl_sync(kAllLanes, earlier, 0) != members - 1) return;
      __threadfence();
      const std::uint32_t own = lane_number();
      if (own < members) chunk_.set_partial_sum(own, slot_of(piece + (own << shift)));
      __syncwarp();
      if (last >> shift < kFanIn) break;
      store_sum(0, members, feature.dim, slot_of(piece));
      __threadfence();
    }
    const Team team(feature.dim);
    finish(to, team, feature.table, run, team.number() == 0, [&](int column) {
      return chunk_.template sum<kTermsAtOnce>(team, 0, members, 1, column);
    });
  }

  const GpuSums& call_;
  Chunk<Team>& chunk_;
  std::uint32_t number_;
  Ends ends_;
};

template <class Finish, class Team>
__global__ void __launch_bounds__(kWarps* kLanes, Finish::kResidentBlocks)
    sum_rows(const __grid_constant__ GpuSums call) {
  __shared__ Chunk<Team> chunks[kWarps];
  const std::uint32_t warp = threadIdx.x / kLanes, number = blockIdx.x * kWarps + warp;
  if (number >= call.chunks) return;
  const std::uint32_t faulty = *call.batch.faulty;
  ChunkSums<Finish, Team> sums(call, chunks[warp], number);
  if (faulty == 0) sums.run();
}

using ByElement = Team<1>;
using InFours = Team<4>;

template <class Finish>
int launch_sums(const GpuSums& call, const Launch& launch) {
  return launch_kernel(call.by_element ? sum_rows<Finish, ByElement> : sum_rows<Finish, InFours>,
                       blocks_for(call.chunks, kWarps), kWarps * kLanes, launch, call);
}

template <class Finish>
int load_sums() {
  return kernstamp::detail::load_kernels(sum_rows<Finish, ByElement>, sum_rows<Finish, InFours>);
}

}  // namespace
}  // namespace kernstamp::training::detail
