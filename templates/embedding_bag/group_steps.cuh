// A team of lanes pools a tile of a row. In a step, each team of the warp adds up one staged chunk.
//
// The number of lanes is a run-time value, so all dims that have one kind of slice share this loop.
// A loop for each dim is no quicker on one dim, and ten of them overflow the instruction cache.
#pragma once

#include "templates/embedding_bag/cuda_output.cuh"
#include "templates/embedding_bag/group_stage.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// This slice is one column, which is read as the feature's Encoding says. It may have a bias.
struct Interpreted {
  struct Format : Unscaled<8> {
    static constexpr bool kHasBias = true;
  };
  static constexpr int kBytes = 0;
  static constexpr int kColumns = 1;
};

template <class Slice, Pooling How, class Stage>
class Team {
 public:
  static constexpr bool kIsMax = How == Pooling::max;
  static constexpr bool kHasBias = Slice::Format::kHasBias && !kIsMax;
  static constexpr int kSums = Slice::kColumns + (kHasBias ? 1 : 0);  // The biases come last.
  static constexpr float kNothing = kIsMax ? -INFINITY : 0.0F;

  // `acc` carries a bag from one round to the next.
  __device__ __forceinline__ Team(const Stage& stage, float* acc)
      : stage_(stage),
        acc_(acc),
        lane_(fresh_lane()),
        team_(stage.team_of(lane_)),
        slice_(stage.first_slice + lane_ - team_ * stage.lanes),
        // A lane with no slice stays for the votes and shuffles, and reads another's.
        writes_(team_ < stage.teams && slice_ < stage.end_slice),
        codes_(stage.feature.table.table + codes_at<Slice>(min(slice_, stage.end_slice - 1))),
        pairs_(stage.feature.table.pairs + pair_at<Slice>(min(slice_, stage.end_slice - 1))),
        row_stride_(stage.feature.table.row_stride),
        pair_stride_(stage.feature.table.pair_stride) {}

  __device__ __forceinline__ void run(const GpuCall& batch) {
    const int lanes = stage_.lanes;
    const int stride = stage_.chained ? stage_.teams : 1;
    const int team = min(team_, stage_.teams - 1);
    int place = stride > 1 ? team : team * lanes;
#pragma unroll 1
    for (int step = 0; step < lanes; ++step, place += stride) {
      const unsigned chunk = stage_.chunks[place];
      if (!__any_sync(kAllLanes, chunk != 0)) break;
      float sums[Slice::kColumns + 1];
#pragma unroll
      for (float& sum : sums) sum = kNothing;
      if constexpr (std::is_same_v<Slice, Interpreted>) {
        interpret_rows(place, static_cast<int>(chunk & kEntries), sums);
      } else {
        add_rows<0, 2>(place, static_cast<int>(chunk & kEntries), sums);
      }
#pragma unroll
      for (int i = 0; i < kSums; ++i) acc_[i] = join(kIsMax, acc_[i], sums[i]);

      if (stride > 1) pass_along(lanes, min(static_cast<int>(chunk >> kNumberShift), team));
      if ((chunk & kEndsBag) != 0) finish_bag(batch, chunk);
      if (stride > 1) carry_over((stride - 1) * lanes + lane_ - team_ * lanes);
    }
  }

 private:
  using RowNumber = typename Stage::RowNumber;

  // This is one instruction. Left to itself, the compiler makes up to five.
  static __device__ __forceinline__ const std::uint8_t* row_at(const std::uint8_t* first,
                                                               RowNumber number, RowNumber stride) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof number == 4) {
      const std::uint8_t* row = nullptr;
      asm("mad.wide.u32 %0, %1, %2, %3;" : "=l"(row) : "r"(number), "r"(stride), "l"(first));
      return row;
    }
#endif
    return first + std::uint64_t{number} * stride;
  }

  // Every load is issued before the first is used, and short chunks skip the later rows.
  template <int First, int End>
  __device__ __forceinline__ void add_rows(int place, int entries, float* sums) const {
    constexpr bool kF32Pair = Slice::Format::kF32Pair;
    const auto numbers = stage_.rows[First / 4][place];
    Row<Slice> rows[End - First] = {};
#pragma unroll
    for (int i = First; i < End; ++i) {
      Row<Slice>& row = rows[i - First];
      const RowNumber number = numbers.of[i % 4];
      if (number != Stage::kNoRow) {
        row.template fetch<Slice::kAligned>(row_at(codes_, number, row_stride_),
                                            row_at(pairs_, number, pair_stride_), kF32Pair);
      }
      if constexpr (kIsMax) row.extra = number != Stage::kNoRow ? -0.0F : -INFINITY;
    }
    if constexpr (End < Stage::kChunk) {
      if (__any_sync(kAllLanes, entries > End)) add_rows<End, 2 * End>(place, entries, sums);
    }
#pragma unroll
    for (int i = First; i < End; ++i) {
      Row<Slice>& row = rows[i - First];
      if constexpr (How == Pooling::sum) row.extra = 1;
      if constexpr (How == Pooling::weighted) row.extra = stage_.weights[i / 4][place].of[i % 4];
      row.template add_to<How>(sums, sums[Slice::kColumns], kF32Pair);
    }
  }

  // This takes the rows in the order of add_rows and the steps of Row::add_to, and so gives the
  // same bits. Each digit of kOrder is a row, from the last digit on.
  __device__ __forceinline__ void interpret_rows(int place, int entries, float* sums) const {
    constexpr unsigned kOrder = Stage::kChunk == 8 ? 0x10327654U : 0x1032U;
    static_assert(Stage::kChunk == 8 || Stage::kChunk == 4);
#pragma unroll 1
    for (int turn = 0; turn < Stage::kChunk; ++turn) {
      const int i = static_cast<int>(kOrder >> 4 * turn & 15);
      if (i >= entries) continue;
      const RowNumber number = stage_.rows[i / 4][place].of[i % 4];
      if (number == Stage::kNoRow) continue;
      const RowReader row(*stage_.feature.encoding, row_at(codes_, number, row_stride_),
                          row_at(pairs_, number, pair_stride_));
      const auto [stored, scale, bias] = row[min(slice_, stage_.end_slice - 1)];
      float weight = 1;
      if constexpr (How == Pooling::weighted) weight = stage_.weights[i / 4][place].of[i % 4];
      if constexpr (kIsMax) {
        sums[0] = max_keeping_nan(sums[0], fmaf(stored, scale, bias));
      } else {
        sums[0] = fmaf(weight * scale, stored, sums[0]);
        if (stage_.feature.encoding->bias != Real::none) sums[1] = fmaf(weight, bias, sums[1]);
      }
    }
  }

  // So many teams before this one hold earlier chunks of its bag. Each adds what the last has.
  __device__ __forceinline__ void pass_along(int lanes, int depth) {
#pragma unroll 1
    for (int turn = 1; __any_sync(kAllLanes, turn <= depth); ++turn) {
#pragma unroll
      for (int i = 0; i < kSums; ++i) {
        const float before = __shfl_sync(kAllLanes, acc_[i], lane_ - lanes);
        if (turn == depth) acc_[i] = join(kIsMax, before, acc_[i]);
      }
    }
  }

  // The first team goes on with the bag that the last one has left unfinished.
  __device__ __forceinline__ void carry_over(int from_lane) {
#pragma unroll
    for (int i = 0; i < kSums; ++i) {
      const float carried = __shfl_sync(kAllLanes, acc_[i], from_lane);
      acc_[i] = team_ == 0 ? carried : kNothing;
    }
  }

  __device__ __forceinline__ void finish_bag(const GpuCall& batch, unsigned chunk) {
    const unsigned bag = chunk >> kBagShift & (kWarp - 1);
    const bool is_piece = stage_.slot >= 0;
    if constexpr (kHasBias) {
#pragma unroll
      for (int i = 0; i < Slice::kColumns; ++i) acc_[i] += acc_[Slice::kColumns];
    }
    if ((chunk & kNeedsCare) != 0) {
      if (!is_piece && (kIsMax || stage_.feature.table.mean)) {
        divide<Slice::kColumns>(acc_, kIsMax, stage_.divisors[bag]);
      }
      if ((stage_.faulty >> bag & 1) != 0) {
#pragma unroll
        for (int i = 0; i < Slice::kColumns; ++i) acc_[i] = faulty_element(batch);
      }
    }
    if (writes_) {
      store_sums<Slice, Slice::kColumns>(is_piece ? Element::f32 : batch.element,
                                         stage_.out + bag * batch.out_stride, 0,
                                         slice_ * Slice::kColumns, acc_);
    }
#pragma unroll
    for (int i = 0; i < kSums; ++i) acc_[i] = kNothing;
  }

  const Stage& stage_;
  float* acc_;
  int lane_;
  int team_;
  int slice_;
  bool writes_;
  const std::uint8_t* codes_;
  const std::uint8_t* pairs_;
  RowNumber row_stride_;
  RowNumber pair_stride_;
};

// Generated code calls this with the slice of the stage's feature.
template <class Slice, class Stage>
__device__ __forceinline__ void pool_round(const Stage& stage, const GpuCall& batch, float* acc) {
  if constexpr (!Stage::kGeneral) {
    Team<Slice, Pooling::sum, Stage>(stage, acc).run(batch);
  } else if (stage.feature.table.pooling == Pooling::max) {
    Team<Slice, Pooling::max, Stage>(stage, acc).run(batch);
  } else {
    Team<Slice, Pooling::weighted, Stage>(stage, acc).run(batch);
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
