// These kernels put a key and a batch's digits into the layout of gpu_layout.h.
#pragma once

#include <cstdint>

#include "kernstamp/detail/kernel.cuh"
#include "kernstamp/detail/lwe/gpu_layout.h"
#include "templates/lwe/digits.h"

namespace kernstamp::lwe::detail::gpu {
namespace {

inline constexpr int kLanes = 32;
inline constexpr int kOperandWarps = 4;
inline constexpr int kOperandThreads = kOperandWarps * kLanes;

// Each warp takes one group and step.
template <class Word>
__global__ __launch_bounds__(kOperandThreads) void lay_out_key(const Shape shape,
                                                               const GpuLayout layout,
                                                               const Word* plain, uint4* prepared) {
  constexpr int kBytes = sizeof(Word);
  const int lane = static_cast<int>(threadIdx.x % kLanes);
  const std::int64_t warp = std::int64_t{blockIdx.x} * kOperandWarps + threadIdx.x / kLanes;
  if (warp / layout.groups >= layout.steps) return;
  const std::int64_t group = warp % layout.groups;
  const int step = static_cast<int>(warp / layout.groups);
  const std::int64_t columns = shape.output_dimension + 1;

  unsigned registers[kMatrices][2] = {};
#pragma unroll
  for (int matrix = 0; matrix < kMatrices; matrix += kBytes) {
    const std::int64_t column =
        (group * kMatrices + matrix) / kBytes * 8 + word_in_column(lane / 4);
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const std::int64_t i = word_at(step / shape.levels * kStepWords, lane, at / 4, at % 4);
      const bool exists = i < shape.input_dimension && column < columns;
      const Word word =
          exists ? plain[(i * shape.levels + step % shape.levels) * columns + column] : 0;
#pragma unroll
      for (int byte = 0; byte < kBytes; ++byte) {
        registers[matrix + byte][at / 4] |= static_cast<unsigned>(word >> 8 * byte & 255)
                                            << at % 4 * 8;
      }
    }
  }
  uint4* to = prepared + (group * layout.steps + step) * kKeyVectors * kLanes + lane;
#pragma unroll
  for (int v = 0; v < kKeyVectors; ++v) {
    to[v * kLanes] = {registers[2 * v][0], registers[2 * v][1], registers[2 * v + 1][0],
                      registers[2 * v + 1][1]};
  }
}

// One warp writes all steps of 32 mask words, for one tile.
template <class Set>
__device__ __forceinline__ void write_digits(const Call& call, const GpuLayout& layout,
                                             const Scratch& scratch, int tile, int part) {
  using State = typename Set::State;
  constexpr int kFused = Set::Few::kPlanes;
  const Shape& shape = call.shape;
  const int lane = static_cast<int>(threadIdx.x % kLanes);

  Digits<Set> digits[4][4];  // by register, and byte
#pragma unroll
  for (int upper = 0; upper < 2; ++upper) {
    // Rows past the batch, and words past the mask, repeat the last. Their products are dropped,
    // or meet zeros in the key.
    const std::int64_t row =
        min(std::int64_t{tile} * kTileRows + 8 * upper + lane / 4, call.count - 1);
    const auto input = input_of<typename Set::In>(call, call.first + row);
#pragma unroll
    for (int at = 0; at < 8; ++at) {
      const int i = min(word_at(part * kStepWords, lane, at / 4, at % 4), input.dimension - 1);
      digits[at / 4 * 2 + upper][at % 4] = Digits<Set>(input[i], shape);
    }
  }

  const int levels = levels_of<Set>(shape);
  const int planes = Set::kBaseLog != 0 && Set::kBaseLog < 8 ? 1 : layout.planes;
  const std::int64_t plane_stride =
      (call.count + kTileRows - 1) / kTileRows * layout.steps * kLanes;
  uint4* to = static_cast<uint4*>(scratch.digits) +
              (std::int64_t{tile} * layout.steps + part * levels) * kLanes + lane;
#pragma unroll 1
  for (int level = 0; level < levels; ++level, to += kLanes) {
    State rest[4][4];
#pragma unroll
    for (int at = 0; at < 16; ++at) rest[at / 4][at % 4] = digits[at / 4][at % 4].next(shape);
#pragma unroll 1
    for (int plane = 0; plane < planes; ++plane) {
      const unsigned is_signed = plane >= kFused - 1 ? 1 : 0;
      unsigned bytes[4] = {};
#pragma unroll
      for (int at = 0; at < 16; ++at) {
        State& value = rest[at / 4][at % 4];
        const auto low = static_cast<unsigned>(value & 255);
        bytes[at / 4] |= low << at % 4 * 8;
        value = (value >> 8) + static_cast<State>(low >> 7 & is_signed);
      }
      to[plane * plane_stride] = {bytes[0], bytes[1], bytes[2], bytes[3]};
      if (plane >= kFused && (bytes[0] | bytes[1] | bytes[2] | bytes[3]) != 0)
        *scratch.has_extra = 1;
    }
  }
}

// The first `digit_blocks` write digits. Each of the others readies one output, from which the
// products will be subtracted.
template <class Set>
__global__ __launch_bounds__(kOperandThreads) void start_keyswitch(
    const __grid_constant__ Call call, const GpuLayout layout, const Scratch scratch,
    unsigned digit_blocks) {
  if (scratch.refused != nullptr && *scratch.refused != 0) return;
  if (blockIdx.x < digit_blocks) {
    const auto parts = static_cast<unsigned>(layout.steps / levels_of<Set>(call.shape));
    const unsigned warp = blockIdx.x * kOperandWarps + threadIdx.x / kLanes;
    const auto tile = static_cast<int>(warp / parts);
    if (std::int64_t{tile} * kTileRows >= call.count) return;
    return write_digits<Set>(call, layout, scratch, tile, static_cast<int>(warp % parts));
  }
  const std::int64_t item = call.first + (blockIdx.x - digit_blocks);
  auto* out = output_of<typename Set::Out>(call, item);
  const auto dimension = static_cast<unsigned>(call.shape.output_dimension);
  if (threadIdx.x == 0) out[dimension] = (call.add ? out[dimension] : 0) + body_of<Set>(call, item);
  if (call.add) return;
  for (unsigned k = threadIdx.x; k < dimension; k += kOperandThreads) out[k] = 0;
}

}  // namespace
}  // namespace kernstamp::lwe::detail::gpu
