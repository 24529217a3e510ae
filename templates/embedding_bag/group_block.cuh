// A block plans its tasks, and its warps take them one after another. It lives in shared memory.
#pragma once

#include "templates/embedding_bag/group_long_bags.cuh"
#include "templates/embedding_bag/group_steps.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

template <class Schedule, bool General>
class Block {
 public:
  // The general kernel's stages are twice as large, and a T4 gives a block 64 KiB.
  static constexpr int kBlocksPerSm = General || Schedule::kWarps > 24 ? 2 : 1;
  static constexpr int kWarps =
      (General ? Schedule::kGeneralWarps : Schedule::kWarps) / kBlocksPerSm;

  __device__ __forceinline__ void run(const GroupLaunch& launch, const GpuCall& batch,
                                      const FaultSink& faults) {
    tasks_.make<Schedule>(launch, batch);
    if (threadIdx.x == 0) {
      long_bags_.clear();
      turns_[0] = kWarps, turns_[1] = 0;
    }
    __syncthreads();
    // One loop serves both kinds of task, so that the kernel has one copy of the bodies.
    const unsigned part_end = tasks_.part_end();
    bool late = false;
    for (unsigned turn = threadIdx.x / kWarp;; turn = take_turn(late)) {
      const unsigned number = turn * gridDim.x + blockIdx.x;
      const unsigned count = __shfl_sync(kAllLanes, part_end, kWarp - 1);
      Task task{};
      const LongBags::Item* item = nullptr;
      if (late) {
        item = long_bags_.find(launch, static_cast<int>(turn), task);
        if (item == nullptr) break;
      } else if (number < count) {
        task = tasks_.find(launch, number, part_end);
      } else {
        // Sharing's slots follow the tasks.
        const unsigned slot = (number - count) * gridDim.y + blockIdx.y;
        if (long_bags_.look_for_piece(launch, batch, slot)) continue;
        __syncthreads();
        if (long_bags_.count() == 0) return;
        late = true;
        continue;
      }
      pool(launch, batch, faults, task, item);
    }
    __syncthreads();
    finish_pieces(launch, batch);
  }

 private:
  using OwnStage = Stage<Schedule::kChunk, General>;

  // A lane's next chunk is `next`, if that is below `stop`.
  struct Walk {
    unsigned next, stop;
  };

  __device__ __forceinline__ unsigned take_turn(bool late) {
    const unsigned turn = threadIdx.x % kWarp == 0 ? atomicAdd(turns_ + (late ? 1 : 0), 1U) : 0;
    return __shfl_sync(kAllLanes, turn, 0);
  }

  __device__ __forceinline__ void pool(const GroupLaunch& launch, const GpuCall& batch,
                                       const FaultSink& faults, const Task& task,
                                       const LongBags::Item* item) {
    OwnStage& stage = stages_[threadIdx.x / kWarp];
    Walk walk = begin(stage, launch, batch, task, item);
    const bool is_max = General && stage.feature.table.pooling == Pooling::max;
    float acc[Schedule::kMostColumns + 1];
#pragma unroll
    for (float& sum : acc) sum = is_max ? -INFINITY : 0.0F;
#pragma unroll 1
    while (__any_sync(kAllLanes, walk.next < walk.stop)) {
      stage_round(stage, batch, walk.next, walk.next < walk.stop);
      __syncwarp();
      Schedule::pool_round(stage, batch, acc);
      __syncwarp();
      walk.next += stage.lanes * (stage.chained ? stage.teams : 1);
    }
    const int lane = fresh_lane();
    if (stage.slot >= 0 && lane == 0) [[unlikely]] {
      const bool is_first = stage.first_slice * stage.feature.columns % kSlotColumns == 0;
      // A divisor of 0 would turn a faulty bag's NaN into zeros.
      if (is_first)
        batch.sharing.divisors[stage.slot] =
            stage.faulty != 0 ? 1 + faulty_element(batch) : stage.divisors[0];
    }
    if ((stage.faulty >> lane & 1) != 0 && stage.first_slice == 0) [[unlikely]] {
      const int feature = stage.feature.number;
      const unsigned sample = stage.first_sample + lane;
      report_fault(stage.feature.table, batch, faults, bag_of(launch, feature, sample),
                   range_of(launch, batch, feature, sample, sample + 1), feature);
    }
    __syncwarp();
  }

  // Each lane checks the bounds of one bag. Then the chunks are dealt to the teams.
  __device__ __forceinline__ Walk begin(OwnStage& stage, const GroupLaunch& launch,
                                        const GpuCall& batch, const Task& task,
                                        const LongBags::Item* item) {
    constexpr int kWords = sizeof(GpuFeature) / sizeof(std::uint64_t);
    static_assert(kWords <= kWarp);
    const int lane = fresh_lane();
    const auto* record = reinterpret_cast<const std::uint64_t*>(launch.features + task.feature);
    const std::uint64_t word = lane < kWords ? __ldg(record + lane) : 0;
    const unsigned sample = task.first_sample + lane;
    Range range =
        lane < task.bags ? range_of(launch, batch, task.feature, sample, sample + 1) : Range{};
    if (lane < kWords) reinterpret_cast<std::uint64_t*>(&stage.feature)[lane] = word;
    __syncwarp();

    const int teams = small_quotient(kWarp, task.lanes);
    const int end_slice = min(task.end_slice, stage.feature.slices);
    const bool unsound =
        lane < task.bags && !is_sound(batch, bag_of(launch, task.feature, sample), range);
    if (unsound) range = {};
    const int window = item != nullptr ? item->window : -1;
    if (window >= 0) range = piece_of(batch.sharing, range, window, 0, 1);
    bool absent = lane >= task.bags;
    const float outlier = fmaxf(Schedule::kOutlier * launch.steps * static_cast<float>(teams),
                                Schedule::kLeastOutlier);
    if (item == nullptr && length_of(range) > batch.sharing.longest) {
      absent = true;
    } else if (item == nullptr && length_of(range) > int(outlier) * Schedule::kChunk) {
      absent = long_bags_.set_aside({task.feature, sample, task.first_slice, end_slice, -1});
    }
    const auto length = static_cast<unsigned>(length_of(range));
    const unsigned end = inclusive_scan(absent ? 0 : chunks_in<Schedule::kChunk>(length), lane);
    stage.begins[lane] = range.begin;
    stage.divisors[lane] = 0;
    stage.lengths[lane] = length;
    stage.chunk_ends[lane] = end;

    // Whole bags need no shuffles, so each team takes a run of them if that is even enough.
    const unsigned inverse =
        static_cast<unsigned>(__fdividef(0x1p16F, static_cast<float>(task.lanes))) + 2;
    const int team = static_cast<int>(lane * inverse >> 16);
    const int each = small_quotient(task.bags + teams - 1, teams);
    const unsigned total = __shfl_sync(kAllLanes, end, kWarp - 1);
    const unsigned before = __shfl_sync(kAllLanes, end, min(team * each, kWarp) - 1);
    const unsigned first = team == 0 ? 0 : before;
    const unsigned stop = __shfl_sync(kAllLanes, end, min((team + 1) * each, kWarp) - 1);
    const bool chained =
        __any_sync(kAllLanes, (static_cast<float>(stop - first) - 1) * static_cast<float>(teams) >
                                  Schedule::kUneven * static_cast<float>(total));
    const unsigned faulty = __ballot_sync(kAllLanes, unsound);
    if (lane == 0) {
      stage.first_sample = task.first_sample;
      stage.out = out_of(batch, task.first_sample, stage.feature.column);
      stage.first_slice = task.first_slice, stage.end_slice = end_slice;
      stage.lanes = task.lanes, stage.teams = teams, stage.inverse = inverse;
      stage.faulty = faulty, stage.slot = -1, stage.chained = chained;
      if (window >= 0) aim_at_slot(stage, batch.sharing, *item);
    }
    __syncwarp();
    if (team >= teams) return {0, 0};
    return chained ? Walk{unsigned(lane), total} : Walk{first + lane - team * task.lanes, stop};
  }

  static __device__ __forceinline__ std::uint8_t* out_of(const GpuCall& batch, unsigned sample,
                                                         int column) {
    return reinterpret_cast<std::uint8_t*>(batch.out) + sample * batch.out_stride +
           column * (batch.element == Element::f32 ? 4 : 2);
  }

  static __device__ __forceinline__ void aim_at_slot(OwnStage& stage, const Sharing& sharing,
                                                     const LongBags::Item& item) {
    const int column = item.first_slice * stage.feature.columns;
    stage.slot = slot_of(sharing, item.window, column / kSlotColumns);
    stage.out =
        reinterpret_cast<std::uint8_t*>(sharing.sums + stage.slot * sharing.slot_floats - column);
  }

  __device__ __forceinline__ void finish_pieces(const GroupLayout& layout, const GpuCall& batch) {
    for (int i = static_cast<int>(threadIdx.x / kWarp); i < long_bags_.count(); i += kWarps) {
      const auto [feature, sample, first_slice, end_slice, window] = long_bags_[i];
      if (window < 0) continue;
      const GpuFeature& own = layout.features[feature];
      const int column = first_slice * own.columns;
      finish_shared(own.table, batch, range_of(layout, batch, feature, sample, sample + 1), window,
                    column / kSlotColumns, out_of(batch, sample, own.column + column),
                    (end_slice - first_slice) * own.columns);
    }
  }

  OwnStage stages_[kWarps];
  TaskList tasks_;
  LongBags long_bags_;
  unsigned turns_[2];  // These count the early and the late tasks that have been taken.
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
