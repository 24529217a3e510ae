// On a GPU a keyswitch is a product of byte matrices, which lie in memory as follows.
//
// A step is one level of 32 mask words: the depth of one tensor-core instruction. A group is 64
// bytes of a key row, and a tile is 16 ciphertexts. The key is [group][step] and the digits are
// [plane][tile][step], each part in the order of the registers that will hold it.
//
// A plane is one byte of every digit. The first few are fused: one pass over the key multiplies
// them all. Each extra plane takes a pass of its own, unless no digit reaches so far.
#pragma once

#include <cstdint>

#include "kernstamp/detail/lwe/call.h"

namespace kernstamp::lwe::detail {

inline constexpr int kStepWords = 32;
inline constexpr int kGroupBytes = 64;
inline constexpr int kTileRows = 16;

// A group is eight matrices of eight columns: one for each byte of 8 long words, or of twice 8
// short ones. A lane holds two registers of each matrix, so four uint4 of each step.
inline constexpr int kMatrices = 8;
inline constexpr int kKeyVectors = 4;

// Returns the mask word that a lane holds in one byte of its two registers. Any order would do, if
// key and digits agree. In this one four lanes read four neighbours.
KERNSTAMP_HOST_DEVICE static inline int word_at(int first, int lane, int half, int byte) {
  return first + 16 * half + 4 * byte + lane % 4;
}

// Returns which of eight neighbouring words a matrix has in one column. A lane's sums are of two
// adjacent columns, and this order lets four lanes write four neighbours at once.
KERNSTAMP_HOST_DEVICE static inline int word_in_column(int column) {
  return column / 2 + column % 2 * 4;
}

struct GpuLayout {
  int steps;
  int groups;
  int planes;
};

static inline std::int64_t divide_up(std::int64_t whole, std::int64_t part) {
  return (whole + part - 1) / part;
}

static inline GpuLayout gpu_layout(const Shape& shape) {
  // Digits include both -B/2 and +B/2, so they need base_log + 1 bits.
  const int planes = shape.base_log / 8 + 1;
  return {
      static_cast<int>(divide_up(shape.input_dimension, kStepWords)) * shape.levels,
      static_cast<int>(divide_up((shape.output_dimension + 1) * shape.output_bytes, kGroupBytes)),
      planes < shape.output_bytes ? planes : shape.output_bytes};
}

// Chooses the steps of one block, when `blocks` cover the output and the GPU runs `slots` at once.
// Slices fill the GPU, but each costs about as much as kOverhead steps to start and to add up.
static inline int slice_steps(int steps, int max_steps, std::int64_t blocks, std::int64_t slots) {
  constexpr int kOverhead = 12;
  constexpr int kTries = 32;
  const std::int64_t fewest = divide_up(steps, max_steps);
  std::int64_t best = 0;
  std::int64_t best_time = INT64_MAX;
  for (std::int64_t slices = fewest; slices < fewest + kTries; ++slices) {
    const std::int64_t length = divide_up(steps, slices);
    const std::int64_t waves = divide_up(blocks * divide_up(steps, length), slots);
    if (waves * (length + kOverhead) >= best_time) continue;
    best = length;
    best_time = waves * (length + kOverhead);
  }
  return static_cast<int>(best);
}

}  // namespace kernstamp::lwe::detail
