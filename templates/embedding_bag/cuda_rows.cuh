// A row is cut into slices of a few bytes. A lane loads its slice of a row, and adds it to its
// sums.
#pragma once

#include "kernstamp/detail/embedding_bag/gpu_call.h"
#include "kernstamp/detail/kernel.cuh"
#include "templates/embedding_bag/cuda_formats.h"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// Loads `Bytes` in pieces of `Piece`, to which `at` is aligned. The words start as zeros.
template <int Bytes, int Piece>
__device__ __forceinline__ void load(const std::uint8_t* at, std::uint32_t* words) {
#pragma unroll
  for (int i = 0; i < Bytes; i += Piece) {
    std::uint32_t* to = words + i / 4;
    if constexpr (Piece == 16) {
      const uint4 piece = __ldg(reinterpret_cast<const uint4*>(at + i));
      to[0] = piece.x, to[1] = piece.y, to[2] = piece.z, to[3] = piece.w;
    } else if constexpr (Piece == 8) {
      const uint2 piece = __ldg(reinterpret_cast<const uint2*>(at + i));
      to[0] = piece.x, to[1] = piece.y;
    } else if constexpr (Piece == 4) {
      to[0] = __ldg(reinterpret_cast<const std::uint32_t*>(at + i));
    } else if constexpr (Piece == 2) {
      to[0] |= std::uint32_t{__ldg(reinterpret_cast<const std::uint16_t*>(at + i))} << (i % 4 * 8);
    } else {
      to[0] |= std::uint32_t{__ldg(at + i)} << (i % 4 * 8);
    }
  }
}

template <int Bytes>
__device__ __forceinline__ void load_anywhere(const std::uint8_t* at, std::uint32_t* words) {
  if (Bytes >= 4 && reinterpret_cast<std::uintptr_t>(at) % 4 == 0) {
    load<Bytes, 4>(at, words);
  } else {
    load<Bytes, 1>(at, words);
  }
}

// This loads the aligned words that hold the bytes, and the `Lead` bytes before them. With a lead
// of 1 those are always equally many, which saves a test.
template <int Bytes, unsigned Lead>
__device__ __forceinline__ void load_shifted(const std::uint8_t* at, std::uint32_t* words) {
  const unsigned late = (reinterpret_cast<std::uintptr_t>(at) - Lead) % 4 + Lead;
  const auto* first = reinterpret_cast<const std::uint32_t*>(at - late);
  std::uint32_t around[Bytes / 4 + 1] = {};
#pragma unroll
  for (int i = 0; i < Bytes / 4; ++i) around[i] = __ldg(first + i);
  if (late != 0) around[Bytes / 4] = __ldg(first + Bytes / 4);
#pragma unroll
  for (int i = 0; i < Bytes / 4; ++i)
    words[i] = __funnelshift_rc(around[i], around[i + 1], 8 * late);
}

// This says where a slice's block begins in a row. Without blocks it is the slice itself.
template <class Slice>
__device__ __forceinline__ unsigned block_at(unsigned slice) {
  if constexpr (Slice::Format::kBlock == 0) {
    return slice * Slice::kBytes;
  } else {
    return slice * Slice::kBytes / Slice::Format::kCodeBytes * Slice::Format::kBlockBytes;
  }
}

template <class Slice>
__device__ __forceinline__ unsigned codes_at(unsigned slice) {
  using Format = typename Slice::Format;
  if constexpr (Format::kBlock == 0) {
    return slice * Slice::kBytes;
  } else {
    return block_at<Slice>(slice) + Format::kCodesAt + slice * Slice::kBytes % Format::kCodeBytes;
  }
}

// A row's only pair is where the Call says.
template <class Slice>
__device__ __forceinline__ unsigned pair_at(unsigned slice) {
  if constexpr (Slice::Format::kBlock == 0) {
    return 0;
  } else {
    return block_at<Slice>(slice) + Slice::Format::kPairAt;
  }
}

// A lane's sums are in runs of so many neighbouring columns.
template <class Slice>
constexpr int kRun = Slice::Format::kHalves ? Slice::kColumns / 2 : Slice::kColumns;

// Sums are numbered slice by slice. This gives the column of one, as counted from a block's start.
template <class Slice>
__device__ __forceinline__ int column_of(unsigned sum) {
  if constexpr (Slice::Format::kHalves) {
    constexpr unsigned kBlock = Slice::Format::kBlock;
    const unsigned run = sum % kBlock / kRun<Slice>;
    sum += run / 2 * kRun<Slice> + run % 2 * (kBlock / 2) - run * kRun<Slice>;
  }
  return static_cast<int>(sum);
}

__device__ __forceinline__ float max_keeping_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

// One of zeros adds nothing to a sum, nor to a max if its extra is minus infinity.
template <class Slice>
struct Row {
  using Format = typename Slice::Format;
  static constexpr bool kScaled = Format::kPairBytes > 0;

  std::uint32_t words[(Slice::kBytes + 3) / 4];
  std::uint32_t pair[2];  // the scale and the bias
  float extra;            // A sum takes it as the weight, and a max adds it.

  template <bool Aligned>
  __device__ __forceinline__ void fetch(const std::uint8_t* slice, const std::uint8_t* its_pair,
                                        bool f32_pair) {
    static_assert(Slice::kPiece <= 16 && Slice::kPairPiece <= 8, "No load is wider.");
    if constexpr (Aligned) {
      if constexpr (Slice::kShifted) {
        load_shifted<Slice::kBytes, Format::kCodesAt != 0>(slice, words);
      } else {
        load<Slice::kBytes, Slice::kPiece>(slice, words);
      }
      if constexpr (kScaled) load<Format::kPairBytes, Slice::kPairPiece>(its_pair, pair);
    } else {
      load_anywhere<Slice::kBytes>(slice, words);
      if constexpr (Format::kOwnPair) {
        load<Format::kPairBytes, 1>(its_pair, pair);
      } else if constexpr (kScaled) {
        load_anywhere<4>(its_pair, pair);
        if (f32_pair) load_anywhere<4>(its_pair + 4, pair + 1);
      }
    }
  }

  // A sum keeps the biases apart, which takes one addition a row and not one a column.
  template <Pooling How>
  __device__ __forceinline__ void add_to(float* acc, float& biases, bool f32_pair) const {
    float scale = 1;
    float bias = -0.0F;  // adding it changes no value, so the compiler drops it
    if constexpr (Format::kOwnPair) {
      scale = Format::scale(pair);
      bias = Format::bias(pair);
    } else if constexpr (kScaled) {
      scale = f32_pair ? float_with(pair[0]) : F16::field<0>(pair[0]);
      bias = f32_pair ? float_with(pair[1]) : F16::field<1>(pair[0]);
    }
    if constexpr (How == Pooling::max) {
      bias += extra;
      Slice::add(acc, words,
                 [&](float most, float x) { return max_keeping_nan(most, fmaf(x, scale, bias)); });
    } else {
      const float factor = extra * scale;
      if constexpr (Format::kHasBias) biases = fmaf(extra, bias, biases);
      Slice::add(acc, words, [&](float sum, float x) { return fmaf(factor, x, sum); });
    }
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
