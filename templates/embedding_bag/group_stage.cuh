// A task is a run of bags of one feature, for one warp. Each bag is cut into chunks of kChunk
// entries, and an empty bag has one. In a round each lane checks one chunk, and stages its rows.
//
//   bags     | 0                 | 1 | 2         | 3   |
//   chunks   | 0     | 1     | 2 | 3 | 4     | 5 | 6   |
//
// A bag's result is the sum of its chunks' sums, in order. So its bits do not depend on the lanes,
// the task or the batch that it falls into.
#pragma once

#include <type_traits>

#include "kernstamp/detail/embedding_bag/group_call.h"
#include "templates/embedding_bag/cuda_checks.cuh"
#include "templates/embedding_bag/cuda_rows.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// The compiler would keep whatever follows from the lane in registers, for the whole kernel.
__device__ __forceinline__ int fresh_lane() {
  int lane = static_cast<int>(threadIdx.x % kWarp);
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(lane));
#endif
  return lane;
}

// This is exact for operands below 2^12, and takes a quarter of an integer division's time.
__device__ __forceinline__ int small_quotient(int a, int b) {
  return static_cast<int>(__fdividef(static_cast<float>(a) + 0.5F, static_cast<float>(b)));
}

__device__ __forceinline__ unsigned inclusive_scan(unsigned value, int lane) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const unsigned before = __shfl_sync(kAllLanes, value, lane - distance);
    if (lane >= distance) value += before;
  }
  return value;
}

// One word describes a staged chunk. It is 0 where there is none.
enum ChunkField : std::uint8_t {
  kEntries = 0xF,
  kPresent = 0x10,
  kEndsBag = 0x20,
  kNeedsCare = 0x40,  // Its bag may be faulty, or have a divisor.
  kBagShift = 8,
  kNumberShift = 16,  // It is this chunk of its bag, or a later one than any lane could have.
};

// Each warp has one in shared memory. Whatever outlasts a round is here, which leaves the registers
// to the rows. The General kernel also serves weights, maxima, and rows past 32 bits.
template <int Chunk, bool General>
struct alignas(16) Stage {
  static constexpr int kChunk = Chunk;
  static constexpr bool kGeneral = General;
  using RowNumber = std::conditional_t<General, std::uint64_t, std::uint32_t>;
  static constexpr RowNumber kNoRow = ~RowNumber{0};

  template <class T>
  struct alignas(16) Four {
    T of[4];
  };

  // These are by chunk.
  Four<RowNumber> rows[Chunk / 4][kWarp];
  Four<float> weights[General ? Chunk / 4 : 1][General ? kWarp : 1];
  unsigned chunks[kWarp];

  // These are by bag. The divisor of a max counts its rows.
  std::int64_t begins[kWarp];
  double divisors[kWarp];
  unsigned lengths[kWarp];
  unsigned chunk_ends[kWarp];

  GpuFeature feature;
  std::uint8_t* out;  // where column 0 of the first bag goes
  unsigned first_sample;
  int first_slice;
  int end_slice;
  int lanes;
  int teams;
  unsigned inverse;  // a little over 2^16 / lanes
  unsigned faulty;   // a bit for each bag
  int slot;          // -1, unless the task is a piece of a shared bag
  bool chained;      // The teams take the chunks in turn, and not whole bags each.

  [[nodiscard]] __device__ int team_of(int lane) const {
    return static_cast<int>(static_cast<unsigned>(lane) * inverse >> 16);
  }
};

template <int Chunk>
__device__ __forceinline__ unsigned chunks_in(unsigned length) {
  return length == 0 ? 1 : (length - 1) / Chunk + 1;
}

template <class Index, int Chunk>
__device__ __forceinline__ void load_indices(const void* all, std::int64_t position, int count,
                                             std::int64_t (&indices)[Chunk]) {
#pragma unroll
  for (int i = 0; i < Chunk; ++i) {
    indices[i] = i < count ? __ldcs(static_cast<const Index*>(all) + position + i) : -1;
  }
}

// Most calls need no more than this. Returns false if some index is not a row's.
template <class Stage>
__device__ __forceinline__ bool stage_rows(Stage& stage, int lane, const std::int64_t* indices,
                                           int count) {
  const Call& table = stage.feature.table;
  const auto padding = static_cast<typename Stage::RowNumber>(table.padding);
  typename Stage::template Four<typename Stage::RowNumber> four;
#pragma unroll
  for (int i = 0; i < Stage::kChunk; ++i) {
    const bool valid = is_row(table, indices[i]);
    const auto row = static_cast<typename Stage::RowNumber>(indices[i]);
    count -= valid ? 1 : 0;
    four.of[i % 4] = valid && row != padding ? row : Stage::kNoRow;
    if (i % 4 == 3) stage.rows[i / 4][lane] = four;
  }
  return count == 0;
}

// This one also prunes, skips, weighs and notes faults. It returns the chunk's part of the divisor.
template <class Stage>
__device__ __forceinline__ double stage_entries(Stage& stage, const GpuCall& batch, int lane,
                                                int bag, std::int64_t position,
                                                const std::int64_t* indices, int count) {
  const Call& table = stage.feature.table;
  const bool weighted = Stage::kGeneral && batch.weights != nullptr;
  const bool is_max = Stage::kGeneral && table.pooling == Pooling::max;
  Checked entries[Stage::kChunk];
  float weights[Stage::kChunk];
#pragma unroll
  for (int i = 0; i < Stage::kChunk; ++i) {
    weights[i] = weighted && i < count ? __ldg(batch.weights + position + i) : 1.0F;
    entries[i] = check_entry<false>(table, batch, indices[i], i < count, stage.first_slice == 0);
  }
  double weight = 0;
  int counted = 0;
  bool faulty = false;
#pragma unroll
  for (int i = 0; i < Stage::kChunk; ++i) {
    const Checked& entry = entries[i];
    stage.rows[i / 4][lane].of[i % 4] = entry.kept ? entry.row : Stage::kNoRow;
    counted += (is_max ? entry.kept : entry.counted) ? 1 : 0;
    faulty |= entry.faulty;
    if constexpr (Stage::kGeneral) {
      stage.weights[i / 4][lane].of[i % 4] = entry.kept ? weights[i] : 1.0F;
      if (table.by_weight && entry.counted) weight += weights[i];
    }
  }
  if (faulty) atomicOr(&stage.faulty, 1U << bag);
  return Stage::kGeneral && table.by_weight ? weight : counted;
}

// Each lane stages the task's chunk of this number, if it is `present`.
template <class Stage>
__device__ __forceinline__ void stage_round(Stage& stage, const GpuCall& batch, unsigned chunk,
                                            bool present) {
  constexpr unsigned kChunk = Stage::kChunk;
  const int lane = fresh_lane();
  int bag = 0;
#pragma unroll
  for (int step = kWarp / 2; step >= 1; step /= 2) {
    if (stage.chunk_ends[bag + step - 1] <= chunk) bag += step;
  }
  const unsigned length = stage.lengths[bag];
  const unsigned later = stage.chunk_ends[bag] - chunk - 1;
  const unsigned number = chunks_in<kChunk>(length) - 1 - later;
  // The test of `later` keeps the reads in bounds even if bad offsets have wrapped the sums.
  const int count = present && later < chunks_in<kChunk>(length)
                        ? static_cast<int>(min(length - number * kChunk, kChunk))
                        : 0;
  const std::int64_t position = stage.begins[bag] + std::int64_t{number} * kChunk;
  std::int64_t indices[kChunk];
  if (batch.wide_indices) {
    load_indices<std::int64_t>(batch.indices, position, count, indices);
  } else {
    load_indices<std::int32_t>(batch.indices, position, count, indices);
  }

  const Call& table = stage.feature.table;
  const bool divides = table.mean || (Stage::kGeneral && table.pooling == Pooling::max);
  bool needs_care = Stage::kGeneral || divides || table.mapped || stage.faulty != 0;
  if (!needs_care) needs_care = !stage_rows(stage, lane, indices, count);
  needs_care = __any_sync(kAllLanes, needs_care);
  if (needs_care) {
    __syncwarp();
    const double part = stage_entries(stage, batch, lane, bag, position, indices, count);
    // The chunks of a bag take turns, so that the order is fixed.
    const int place = stage.chained ? lane : lane - stage.team_of(lane) * stage.lanes;
    const int own = present && divides ? static_cast<int>(min(number, unsigned(place))) : -1;
    for (int turn = 0; __any_sync(kAllLanes, turn <= own); ++turn) {
      if (turn == own) stage.divisors[bag] += part;
      __syncwarp();
    }
  }
  const unsigned word = count | kPresent | (later == 0 ? kEndsBag : 0U) |
                        (needs_care ? kNeedsCare : 0U) | bag << kBagShift |
                        min(number, unsigned{kWarp}) << kNumberShift;
  stage.chunks[lane] = present ? word : 0;
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
