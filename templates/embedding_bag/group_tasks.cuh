// Only the device knows how long a feature's bags are, so each block works out the tasks for
// itself. It reads each feature's first offset, and cuts the feature into tasks of about equal
// time: many short bags, or a narrow tile of a long one. Features with long bags come first.
//
// Blocks have every n-th task of that list, and a block's warps take its tasks as they come free.
#pragma once

#include "templates/embedding_bag/cuda_sharing.cuh"
#include "templates/embedding_bag/group_stage.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// Each row of the grid serves one page of the features, which has every gridDim.y-th of them.
constexpr int kPageFeatures = 512;

struct GroupLaunch : GroupLayout {
  float steps;             // that a task should take
  float chunks_per_entry;  // of a feature, for each of its bags
};

struct Task {
  int feature;
  unsigned first_sample;
  int bags;
  int lanes;
  int first_slice;
  int end_slice;  // The row may end before it.
};

__device__ __forceinline__ unsigned bag_of(const GroupLayout& layout, int feature,
                                           unsigned sample) {
  return static_cast<unsigned>(feature) * layout.samples + sample;
}

// Returns the entries of a feature's samples from `first` to just before `end`.
__device__ __forceinline__ Range range_of(const GroupLayout& layout, const GpuCall& batch,
                                          int feature, unsigned first, unsigned end) {
  if (batch.bag_size == 0) {
    return {integer_at(batch.bounds, batch.wide_bounds, bag_of(layout, feature, first)),
            integer_at(batch.bounds, batch.wide_bounds, bag_of(layout, feature, end))};
  }
  const GpuFeature& own = layout.features[feature];
  const std::int64_t before = own.size_before * layout.samples;
  return {before + first * own.table.bag_size, before + end * own.table.bag_size};
}

// This lives in shared memory. A set is 32 features. The list has the tasks of long bags from
// every set, and then the others from every set.
class TaskList {
 public:
  // Every thread calls this, and then a barrier must follow.
  template <class Schedule>
  __device__ __forceinline__ void make(const GroupLaunch& launch, const GpuCall& batch) {
    const int lane = fresh_lane();
    for (int set = static_cast<int>(threadIdx.x / kWarp); set < kSets;
         set += static_cast<int>(blockDim.x / kWarp)) {
      auto feature = static_cast<int>(blockIdx.y + (set * kWarp + lane) * gridDim.y);
      if (!__any_sync(kAllLanes, feature < launch.count)) {
        if (lane < 2) totals_[lane * kSets + set] = 0;
        continue;
      }
      Division division{};
      if (feature < launch.count) {
        if (launch.order != nullptr) feature = launch.order[feature];
        division = divide<Schedule>(launch, batch, feature);
      }
      const unsigned long_ones = __ballot_sync(kAllLanes, division.is_long);
      const int long_count = __popc(long_ones);
      const int long_before = __popc(long_ones & ((1U << lane) - 1));
      const int place =
          set * kWarp + (division.is_long ? long_before : long_count + lane - long_before);
      ends_[place] = division.tasks;
      shapes_[place] = {division.tiles, unsigned(division.lanes), unsigned(feature),
                        unsigned(division.bags)};
      __syncwarp();
      const unsigned end = inclusive_scan(ends_[set * kWarp + lane], lane);
      ends_[set * kWarp + lane] = end;
      const unsigned last_long = __shfl_sync(kAllLanes, end, long_count - 1);
      if (lane == kWarp - 1) {
        totals_[set] = long_count == 0 ? 0 : last_long;
        totals_[kSets + set] = end - totals_[set];
      }
    }
  }

  // Each lane keeps this: the number of tasks up to the end of its part of the list.
  [[nodiscard]] __device__ __forceinline__ unsigned part_end() const {
    const int lane = fresh_lane();
    return inclusive_scan(totals_[lane], lane);
  }

  // A warp calls this with a number below its last lane's `part_end`.
  __device__ __forceinline__ Task find(const GroupLayout& layout, unsigned number,
                                       unsigned part_end) const {
    const int lane = fresh_lane();
    const int part = __popc(__ballot_sync(kAllLanes, part_end <= number));
    const int set = part % kSets;
    number -= __shfl_sync(kAllLanes, part_end, part) - totals_[part];
    if (part >= kSets) number += totals_[set];
    const int rank = __popc(__ballot_sync(kAllLanes, ends_[set * kWarp + lane] <= number));
    if (rank != 0) number -= ends_[set * kWarp + rank - 1];

    const Shape shape = shapes_[set * kWarp + rank];
    const unsigned tiles = shape.tiles;
    const unsigned bags = shape.bags;
    const auto lanes = static_cast<int>(shape.lanes);
    const unsigned run = tiles == 1 ? number : number / tiles;
    const int first_slice = static_cast<int>(number - run * tiles) * lanes;
    return {.feature = static_cast<int>(shape.feature),
            .first_sample = run * bags,
            .bags = static_cast<int>(min(bags, layout.samples - run * bags)),
            .lanes = lanes,
            .first_slice = first_slice,
            .end_slice = first_slice + lanes};
  }

 private:
  static constexpr int kSets = kPageFeatures / kWarp;
  static_assert(2 * kSets == kWarp);

  struct Division {
    unsigned tasks, tiles;
    int lanes, bags;
    bool is_long;
  };

  // A group has at most 2^24 columns, so these have room.
  struct alignas(8) Shape {
    unsigned tiles : 26, lanes : 6, feature : 26, bags : 6;
  };

  // The offsets are not checked yet. Whatever they hold, the tasks cover every bag once.
  template <class Schedule>
  static __device__ __forceinline__ Division divide(const GroupLaunch& launch, const GpuCall& batch,
                                                    int feature) {
    const GpuFeature& own = launch.features[feature];
    const int slices = own.slices;
    const int least_lanes = own.least_lanes;
    int lanes = own.lanes;
    const auto entries =
        static_cast<float>(length_of(range_of(launch, batch, feature, 0, launch.samples)));
    const float chunks = fmaxf(entries * launch.chunks_per_entry + 0.5F, 1);  // in the mean bag
    auto teams = static_cast<float>(small_quotient(kWarp, lanes));
    const float most_steps = fmaxf(Schedule::kLongTask * launch.steps, Schedule::kStepsToNarrow);
    while (chunks > most_steps * teams && lanes >= 2 * least_lanes) {
      lanes = (lanes + 1) / 2;
      teams = static_cast<float>(small_quotient(kWarp, lanes));
    }
    float bags = fminf(fmaxf(__fdividef(launch.steps * teams, chunks), 1), kWarp);
    if (bags > teams) bags = floorf(__fdividef(bags + 0.5F, teams)) * teams;
    const int whole = min(static_cast<int>(bags), kWarp);
    const unsigned tiles = unsigned(slices + lanes - 1) / unsigned(lanes);
    return {(launch.samples + whole - 1) / whole * tiles, tiles, lanes, whole,
            chunks > Schedule::kLongBag * launch.steps * teams};
  }

  Shape shapes_[kPageFeatures];
  unsigned ends_[kPageFeatures];  // These count tasks from the start of their set.
  unsigned totals_[2 * kSets];
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
