// A warp's chunk of the sorted entries, in shared memory. A run is the entries of one row.
#pragma once

#include <cstdint>

#include "templates/training/cuda_elements.cuh"

namespace kernstamp::training::detail {
namespace {

// An entry adds `scale` times the floats at `from`.
struct alignas(16) Term {
  const float* from;
  float scale;
  std::int32_t position;
};

struct alignas(8) Run {
  std::uint32_t key;
  std::uint32_t first;  // Its terms end where those of the next run begin.
};

// These say which of a chunk's runs lie partly in another.
struct Ends {
  int runs;
  bool first_began_before;
  bool last_goes_on;
};

template <class Team>
struct Chunk {
  static constexpr int kMost = GpuSums::kLargestChunk;
  static constexpr bool kHasMax = Team::kWidth == 1;

  Term terms[kMost];
  Run runs[kMost + 1];
  std::uint32_t features[kMost];                     // of each run's first entry
  const std::int32_t* winners[kHasMax ? kMost : 1];  // of each term; null unless it is of a max

  __device__ __forceinline__ Ends read(const GpuSums& call, std::uint32_t number) {
    constexpr int kRounds = kMost / kLanes;
    const Sorted& batch = call.batch;
    const std::uint32_t begin = number * call.chunk;
    const std::uint32_t size = min(call.chunk, batch.entries - begin);
    const std::uint32_t after =
        begin + size < batch.entries ? batch.keys[begin + size] : batch.no_row;
    std::uint32_t keys[kRounds], before[kRounds], sources[kRounds];
    for (int round = 0; round < kRounds; ++round) {
      const std::uint32_t i = round * kLanes + lane_number();
      keys[round] = i < size ? batch.keys[begin + i] : batch.no_row;
      before[round] = i < size && begin + i != 0 ? batch.keys[begin + i - 1] : batch.no_row;
      sources[round] = i < size ? batch.sources[begin + i] : 0;
    }
    int count = 0, entries = 0;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const std::uint32_t i = round * kLanes + lane_number();
      const bool has_row = keys[round] != batch.no_row;
      const bool is_first = has_row && (i == 0 || keys[round] != before[round]);
      const unsigned firsts = __ballot_sync(kAllLanes, is_first);
      const std::uint32_t feature = has_row ? set_term(call, i, sources[round]) : 0;
      if (is_first) {
        runs[count + count_before(firsts)] = {keys[round], i};
        features[count + count_before(firsts)] = feature;
      }
      count += __popc(firsts);
      entries += __popc(__ballot_sync(kAllLanes, has_row));
    }
    if (lane_number() == 0) runs[count] = {batch.no_row, static_cast<std::uint32_t>(entries)};
    __syncwarp();
    const bool began_before = __shfl_sync(kAllLanes, keys[0] == before[0] ? 1 : 0, 0) != 0;
    return {count, began_before, count != 0 && runs[count - 1].key == after};
  }

  // Adds up every `step`-th term, in this lane's share of a tile.
  template <int kUnroll>
  [[nodiscard]] __device__ __forceinline__ auto sum(const Team& team, int first, int end, int step,
                                                    int column) const {
    typename Team::Floats total = {};
#pragma unroll 1
    for (; first < end; first += kUnroll * step) {
      // Without a first value, they would hold their registers throughout the kernel.
      typename Team::Floats values[kUnroll] = {};
      float scales[kUnroll] = {};
#pragma unroll
      for (int u = 0; u < kUnroll; ++u) {
        const int i = first + u * step;
        if (i >= end) continue;
        const Term term = terms[i];
        team.load_shared(term.from, column, values[u]);
        scales[u] = term.scale;
        if constexpr (kHasMax) {
          team.for_each_slice(column, [&](int slice, int own) {
            if (winners[i] != nullptr && winners[i][own] != term.position)
              values[u].at[slice][0] = 0;
          });
        }
      }
#pragma unroll
      for (int u = 0; u < kUnroll; ++u) {
        for (int slice = 0; slice < Team::kSlices; ++slice) {
          for (int i = 0; i < Team::kWidth; ++i) {
            total.at[slice][i] = fmaf(values[u].at[slice][i], scales[u], total.at[slice][i]);
          }
        }
      }
    }
    return total;
  }

  __device__ void set_partial_sum(int i, const float* slot) {
    terms[i] = {slot, 1, 0};
    if constexpr (kHasMax) winners[i] = nullptr;
  }

 private:
  // Returns the entry's feature.
  __device__ __forceinline__ std::uint32_t set_term(const GpuSums& call, std::uint32_t i,
                                                    std::uint32_t source) {
    const Sorted& batch = call.batch;
    const Scaled share = batch.scaled != nullptr ? batch.scaled[source] : Scaled{source, 1};
    const std::uint32_t number = share.bag & ((1U << batch.feature_bits) - 1);
    const std::int64_t sample = share.bag >> batch.feature_bits;
    const FeatureLayout& feature = batch.features[number];
    terms[i] = {call.gradient + sample * call.stride + feature.column,
                share.scale * call.gradient_scale, static_cast<std::int32_t>(source)};
    if constexpr (kHasMax) {
      winners[i] = feature.max ? call.winners + sample * call.columns + feature.column : nullptr;
    }
    return number;
  }
};

}  // namespace
}  // namespace kernstamp::training::detail
