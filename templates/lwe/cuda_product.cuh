// The int8 tensor cores multiply digits by the key. A block takes some tiles, four groups and a
// slice of the steps, and subtracts its share from the outputs. Sums modulo 2^w suit any order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "templates/lwe/cuda_operands.cuh"
#include "templates/lwe/ptx.cuh"

namespace kernstamp::lwe::detail::gpu {
namespace {

inline constexpr int kBlockGroups = 4;  // one for each column of warps

// codegen/families/lwe/cuda.py decides these, and explains them.
template <int planes, int warp_rows, int warp_tiles, int stages, int resident_blocks, int max_steps>
struct BlockShape {
  static constexpr int kPlanes = planes;
  static constexpr int kWarpRows = warp_rows;
  static constexpr int kWarpTiles = warp_tiles;
  static constexpr int kStages = stages;
  static constexpr int kResidentBlocks = resident_blocks;
  static constexpr int kMaxSteps = max_steps;
};

struct Pass {
  const uint4* digits;  // of its first plane
  int shift;            // that plane's weight, in bits
  int steps;
  int groups;
  int tiles;
  int slice_steps;
  const unsigned* refused;
  const unsigned* wanted;  // The pass is skipped if this points at 0.
};

// A stage of shared memory holds one step: the key's groups, and then [plane][tile] of the digits.
template <class Block>
struct Stage {
  static constexpr int kThreads = Block::kWarpRows * kBlockGroups * kLanes;
  static constexpr int kTiles = Block::kWarpRows * Block::kWarpTiles;
  static constexpr int kDigitsAt = kBlockGroups * kKeyVectors * kLanes;
  static constexpr int kVectors = kDigitsAt + Block::kPlanes * kTiles * kLanes;
  static constexpr int kAllBytes = Block::kStages * kVectors * static_cast<int>(sizeof(uint4));
  static_assert(kTiles * kLanes <= kThreads && Block::kStages >= 2);
  static_assert(kAllBytes <= 64 << 10, "sm_75 gives a block no more shared memory");
};

// Each thread copies its part of a slice's steps, one after another. Groups and tiles past the end
// repeat the last.
template <class Block>
class StageLoader {
  using Layout = Stage<Block>;

 public:
  __device__ __forceinline__ StageLoader(const Pass& pass, const uint4* key, int first_tile,
                                         int first_group, int first_step, int steps)
      : plane_stride_(std::int64_t{pass.tiles} * pass.steps * kLanes), left_(steps) {
    const int warp = static_cast<int>(threadIdx.x / kLanes);
    const int lane = static_cast<int>(threadIdx.x % kLanes);
    const std::int64_t group = min(first_group + warp % kBlockGroups, pass.groups - 1);
    const std::int64_t tile = min(first_tile + warp, pass.tiles - 1);
    const int within = warp / kBlockGroups * kLanes + lane;
    key_ = key + (group * pass.steps + first_step) * kKeyVectors * kLanes + within;
    key_at_ = warp % kBlockGroups * kKeyVectors * kLanes + within;
    digits_ = pass.digits + (tile * pass.steps + first_step) * kLanes + lane;
  }

  __device__ __forceinline__ void load_next(uint4* stage) {
    if (left_-- > 0) {
#pragma unroll
      for (int v = 0; v < kKeyVectors; v += Block::kWarpRows) {
        start_copy(stage + key_at_ + v * kLanes, key_ + v * kLanes);
      }
      if (Layout::kTiles * kLanes == Layout::kThreads || threadIdx.x < Layout::kTiles * kLanes) {
#pragma unroll
        for (int plane = 0; plane < Block::kPlanes; ++plane) {
          start_copy(stage + Layout::kDigitsAt + plane * Layout::kTiles * kLanes + threadIdx.x,
                     digits_ + plane * plane_stride_);
        }
      }
      key_ += kKeyVectors * kLanes;
      digits_ += kLanes;
    }
    commit_copies();
  }

 private:
  const uint4* key_;
  const uint4* digits_;
  std::int64_t plane_stride_;
  int key_at_;
  int left_;
};

struct KeyStep {
  uint4 vectors[kKeyVectors];
};

// Byte j of a word by plane p of a digit belongs to byte j + p, or lies past the word's end.
template <class Word, bool kSigned>
__device__ __forceinline__ void multiply_plane(int (&sums)[kMatrices][4], const uint4& digits,
                                               int plane, const KeyStep& key) {
  constexpr int kBytes = sizeof(Word);
#pragma unroll
  for (int matrix = 0; matrix < kMatrices; ++matrix) {
    if (matrix % kBytes + plane >= kBytes) continue;
    const uint4& both = key.vectors[matrix / 2];
    const uint2 bytes = matrix % 2 == 0 ? uint2{both.x, both.y} : uint2{both.z, both.w};
    multiply_add<kSigned>(sums[matrix + plane], digits, bytes);
  }
}

// A lane holds every byte of its words, so joining them takes no exchange.
template <class Word>
__device__ __forceinline__ void subtract_tile(const Call& call, const int (&sums)[kMatrices][4],
                                              int tile, int group, int shift) {
  using Atomic = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  constexpr int kBytes = sizeof(Word);
  const int lane = static_cast<int>(threadIdx.x % kLanes);
#pragma unroll
  for (int upper = 0; upper < 2; ++upper) {
    const int row = tile * kTileRows + 8 * upper + lane / 4;
    if (row >= call.count) continue;
    Atomic* out = output_of<Atomic>(call, call.first + row);
#pragma unroll
    for (int at = 0; at < 2 * kMatrices / kBytes; ++at) {
      const int column =
          (group * kMatrices / kBytes + at / 2) * 8 + word_in_column(lane % 4 * 2 + at % 2);
      Atomic word = 0;
#pragma unroll
      for (int byte = 0; byte < kBytes; ++byte) {
        word += static_cast<Atomic>(sums[at / 2 * kBytes + byte][2 * upper + at % 2]) << 8 * byte;
      }
      if (column <= call.shape.output_dimension) atomicAdd(out + column, 0 - (word << shift));
    }
  }
}

template <class Word, class Block>
__global__ __launch_bounds__(Stage<Block>::kThreads, Block::kResidentBlocks) void subtract_products(
    const __grid_constant__ Call call, const __grid_constant__ Pass pass) {
  using Layout = Stage<Block>;
  constexpr int kUnits = Block::kPlanes * Block::kWarpTiles;
  if (pass.refused != nullptr && *pass.refused != 0) return;
  if (pass.wanted != nullptr && *pass.wanted == 0) return;

  // Neighbouring blocks read the same part of the key, so it leaves memory once.
  const unsigned rows = (pass.tiles + Layout::kTiles - 1) / Layout::kTiles;
  const unsigned columns = (pass.groups + kBlockGroups - 1) / kBlockGroups;
  const int first_tile = static_cast<int>(blockIdx.x % rows) * Layout::kTiles;
  const int first_group = static_cast<int>(blockIdx.x / rows % columns) * kBlockGroups;
  const int first_step = static_cast<int>(blockIdx.x / rows / columns) * pass.slice_steps;
  const int steps = min(pass.slice_steps, pass.steps - first_step);
  const int lane = static_cast<int>(threadIdx.x % kLanes);
  const int own_group = static_cast<int>(threadIdx.x / kLanes % kBlockGroups);
  const int own_tile = static_cast<int>(threadIdx.x / kLanes / kBlockGroups) * Block::kWarpTiles;

  uint4* const stages = kernstamp::detail::dynamic_shared;
  const auto key_in = [&](const uint4* stage) {
    const uint4* own = stage + own_group * kKeyVectors * kLanes + lane;
    return KeyStep{{own[0], own[kLanes], own[2 * kLanes], own[3 * kLanes]}};
  };
  // Plane 0 has the most products, so it goes last and hides the next step's loads.
  const auto plane_of = [](int unit) { return Block::kPlanes - 1 - unit / Block::kWarpTiles; };
  const auto digits_in = [&](const uint4* stage, int unit) {
    const int tile = plane_of(unit) * Layout::kTiles + own_tile + unit % Block::kWarpTiles;
    return stage[Layout::kDigitsAt + tile * kLanes + lane];
  };

  StageLoader<Block> loader(pass, static_cast<const uint4*>(call.key), first_tile, first_group,
                            first_step, steps);
#pragma unroll
  for (int s = 0; s < Block::kStages; ++s) loader.load_next(stages + s * Layout::kVectors);
  await_copies<Block::kStages - 1>();
  __syncthreads();

  // The stages form a ring, and a unit is one plane of one tile. Loads run one unit ahead:
  //
  //   global --cp.async--> | step s | s + 1 | ... | --> next_key, next_digits --mma--> sums
  //                            ^ refilled with step s + kStages, once every warp has read it
  int sums[Block::kWarpTiles][kMatrices][4] = {};
  int stage_at = 0;
  KeyStep next_key = key_in(stages);
  uint4 next_digits = digits_in(stages, 0);
#pragma unroll 2
  for (int step = 0; step < steps; ++step) {
    const KeyStep key = next_key;
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const uint4 digits = next_digits;
      if (unit + 1 < kUnits) {
        next_digits = digits_in(stages + stage_at, unit + 1);
      } else {
        // Past this barrier the next stage is whole, and every warp has read this one.
        await_copies<Block::kStages - 2>();
        __syncthreads();
        uint4* const spent = stages + stage_at;
        stage_at =
            stage_at == (Block::kStages - 1) * Layout::kVectors ? 0 : stage_at + Layout::kVectors;
        next_key = key_in(stages + stage_at);  // after the last step, read and not used
        next_digits = digits_in(stages + stage_at, 0);
        loader.load_next(spent);
      }
      auto& own = sums[unit % Block::kWarpTiles];
      if (plane_of(unit) == Block::kPlanes - 1) {
        multiply_plane<Word, true>(own, digits, plane_of(unit), key);
      } else {
        multiply_plane<Word, false>(own, digits, plane_of(unit), key);
      }
    }
  }

#pragma unroll
  for (int tile = 0; tile < Block::kWarpTiles; ++tile) {
    subtract_tile<Word>(call, sums[tile], first_tile + own_tile + tile, first_group + own_group,
                        pass.shift);
  }
}

template <class Word, class Block>
cudaError_t launch_pass(const Call& call, Pass pass, const Launch& launch) {
  using Layout = Stage<Block>;
  const std::int64_t blocks =
      divide_up(pass.tiles, Layout::kTiles) * divide_up(pass.groups, kBlockGroups);
  pass.slice_steps = slice_steps(pass.steps, Block::kMaxSteps, blocks,
                                 launch.multiprocessors * Block::kResidentBlocks);
  return kernstamp::detail::launch_grid(
      subtract_products<Word, Block>,
      {blocks * divide_up(pass.steps, pass.slice_steps), Layout::kThreads, Layout::kAllBytes},
      launch, call, pass);
}

template <class Word, class Block>
cudaError_t load_pass() {
  const cudaError_t error = kernstamp::detail::load_kernels(subtract_products<Word, Block>);
  if (error != cudaSuccess) return error;
  return cudaFuncSetAttribute(subtract_products<Word, Block>,
                              cudaFuncAttributeMaxDynamicSharedMemorySize, Stage<Block>::kAllBytes);
}

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
