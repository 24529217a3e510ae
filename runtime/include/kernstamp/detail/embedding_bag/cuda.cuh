// The part of a CUDA embedding-bag kernel that no manifest changes.
//
// A row is cut into slices of a few bytes. Each slice of each bag is pooled by kSplit lanes of one
// warp, which take the bag's entries in turn and then combine. Neighbouring lanes hold neighbouring
// slices, so loads coalesce at any dim. Generated code supplies the Slice.
#pragma once

#include <type_traits>

#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/detail/embedding_bag/cuda_formats.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

using kernstamp::detail::FaultSink;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// In place of an index type: the slower kernel for tables that wide loads cannot read. It adds in
// the same order, so where a table lies never changes a result.
struct Unaligned {};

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

__device__ __forceinline__ float max_keeping_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a != a || b != b ? a + b : fmaxf(a, b);
#endif
}

// One lane's share of a bag.
template <class Slice, class Index, Pooling How>
struct Lane {
  using Format = typename Slice::Format;
  static constexpr bool kScaled = Format::kPairBytes > 0;
  static constexpr bool kAligned = !std::is_same_v<Index, Unaligned>;

  // Padding, a bad index or a place past the bag's end is not live, and stays all zeros.
  struct Row {
    std::uint32_t words[(Slice::kBytes + 3) / 4];
    std::uint32_t pair[2];
    float weight;
    bool live;
  };

  const Call& call;
  const std::uint8_t* table;  // at this lane's slice of row 0
  std::int64_t position;      // of this lane's next entry
  std::int64_t first_weight;
  int left = 0;  // entries from there to the bag's end, or enough for a whole step
  int skipped = 0;
  bool faulty = false;
  float bias = 0;  // summed apart: one addition a row, not one a column
  float acc[Slice::kColumns];

  __device__ __forceinline__ std::int64_t index(int entry) const {
    if (entry >= left) return -1;
    if constexpr (kAligned) {
      return __ldg(static_cast<const Index*>(call.indices) + position + entry);
    } else {
      return integer_at(call.indices, call.wide_indices, position + entry);
    }
  }

  __device__ __forceinline__ Row fetch(int entry, std::int64_t index) {
    Row row{};
    const bool valid = is_row(call, index);
    faulty |= entry < left && !valid;
    row.live = valid && index != call.padding;
    skipped += valid && !row.live;
    if (!row.live) return row;

    const std::uint8_t* at = table + index * call.row_stride;
    if constexpr (kAligned) {
      load<Slice::kBytes, Slice::kPiece>(at, row.words);
    } else {
      load_anywhere<Slice::kBytes>(at, row.words);
    }
    if constexpr (kScaled) {
      at = call.pairs + index * (Format::kFused ? call.row_stride : Format::kPairBytes);
      if constexpr (kAligned) {
        load<Format::kPairBytes, Slice::kPairPiece>(at, row.pair);
      } else {
        load_anywhere<Format::kPairBytes>(at, row.pair);
      }
    }
    if constexpr (How == Pooling::weighted) {
      // The unaligned kernel also serves plain sums: a weight of 1 changes no bit.
      row.weight = kAligned || call.weights != nullptr
                       ? __ldg(call.weights + (position + entry - first_weight))
                       : 1.0F;
    }
    return row;
  }

  __device__ __forceinline__ void add(const Row& row) {
    float scale = 1;
    float row_bias = 0;
    if constexpr (kScaled) {
      const bool wide = Format::kPairBytes == 8;
      scale = wide ? as_float(row.pair[0]) : F16::field<0>(row.pair[0]);
      row_bias = wide ? as_float(row.pair[1]) : F16::field<1>(row.pair[0]);
    }
    if constexpr (How == Pooling::max) {
      if (!row.live) row_bias = -INFINITY;
      Slice::add(acc, row.words, [&](float most, float x) {
        return max_keeping_nan(most, kScaled ? fmaf(x, scale, row_bias) : x + row_bias);
      });
    } else {
      const float weight = How == Pooling::weighted ? row.weight : 1.0F;
      const float factor = weight * scale;
      if constexpr (kScaled) bias = fmaf(weight, row_bias, bias);
      Slice::add(acc, row.words, [&](float sum, float x) { return fmaf(factor, x, sum); });
    }
  }
};

// Joins the lanes that share a slice, in a fixed order. Each round halves the columns that a lane
// keeps, so no column is passed on twice. Returns the first column that this lane is left with.
template <int Columns, int Distance, int LastDistance, class Join>
__device__ __forceinline__ int combine(float* acc, int lane, const Join& join) {
  if constexpr (Distance < LastDistance) {
    return 0;
  } else if constexpr (Columns == 1) {
    acc[0] = join(acc[0], __shfl_xor_sync(kAllLanes, acc[0], Distance));
    return combine<1, Distance / 2, LastDistance>(acc, lane, join);
  } else {
    constexpr int kHalf = Columns / 2;
    const bool upper = (lane & Distance) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float given = upper ? acc[i] : acc[i + kHalf];
      acc[i] = join(upper ? acc[i + kHalf] : acc[i], __shfl_xor_sync(kAllLanes, given, Distance));
    }
    return (upper ? kHalf : 0) + combine<kHalf, Distance / 2, LastDistance>(acc, lane, join);
  }
}

// `to` is a multiple of Count floats into the output.
template <int Count>
__device__ __forceinline__ void store(float* to, const float* values) {
  if (Count >= 4 && reinterpret_cast<std::uintptr_t>(to) % sizeof(float4) == 0) {
#pragma unroll
    for (int i = 0; i + 4 <= Count; i += 4) {
      __stcs(reinterpret_cast<float4*>(to + i),
             make_float4(values[i], values[i + 1], values[i + 2], values[i + 3]));
    }
  } else {
#pragma unroll
    for (int i = 0; i < Count; ++i) __stcs(to + i, values[i]);
  }
}

__device__ __noinline__ void report_fault(const Call& call, const FaultSink& faults,
                                          std::int64_t bag) {
  report(faults, bag, fault_in_bag(call, bag, range_of(call, bag, 0)));
}

template <class Slice>
__host__ __device__ std::int64_t slices_in_row(const Call& call) {
  return Slice::kDim > 0 ? Slice::kDim / Slice::kColumns : call.dim / Slice::kColumns;
}

template <class Slice, class Index, Pooling How>
__global__ void __launch_bounds__(Slice::kThreads)
    pool_bags(const __grid_constant__ Call call, const __grid_constant__ FaultSink faults) {
  constexpr int kSplit = Slice::kSplit;
  constexpr int kWidth = kWarp / kSplit;  // slices in a warp
  const int lane_id = static_cast<int>(threadIdx.x % kWarp);
  const int turn = lane_id / kWidth;
  const std::uint64_t warp =
      std::uint64_t{blockIdx.x} * (Slice::kThreads / kWarp) + threadIdx.x / kWarp;
  const std::uint64_t item = warp * kWidth + lane_id % kWidth;
  const std::uint64_t slices = slices_in_row<Slice>(call);
  const auto bag = static_cast<std::int64_t>(item / slices);
  const auto slice = static_cast<int>(item % slices);

  // Lanes with no bag, or an unsound one, stay for the shuffles with nothing to add.
  Range range = bag < call.bags ? range_of(call, bag, 0) : Range{};
  const bool unsound = bag < call.bags && !is_sound(call, bag, range);
  if (unsound) range = {};

  using ThisLane = Lane<Slice, Index, How>;
  ThisLane lane{call, call.table + slice * Slice::kBytes, range.begin + turn,
                call.positional ? range.begin : 0};
#pragma unroll
  for (float& acc : lane.acc) acc = How == Pooling::max ? -INFINITY : 0.0F;
  constexpr int kStep = kSplit * (ThisLane::kAligned ? Slice::kUnroll : 1);
#pragma unroll 1
  for (; lane.position < range.end; lane.position += kStep) {
    const std::int64_t left = range.end - lane.position;
    lane.left = left < kStep ? static_cast<int>(left) : kStep;
    if constexpr (ThisLane::kAligned) {
      Slice::step(lane);
    } else {
      lane.add(lane.fetch(0, lane.index(0)));
    }
  }

  const int column = combine<Slice::kColumns, kWarp / 2, kWidth>(
      lane.acc, lane_id,
      [](float a, float b) { return How == Pooling::max ? max_keeping_nan(a, b) : a + b; });
  constexpr bool kHasBias = ThisLane::kScaled && How != Pooling::max;
  std::int64_t count = range.end - range.begin;
  const bool counts = call.padding >= 0 && (How == Pooling::max || call.mean);
#pragma unroll
  for (int distance = kWarp / 2; distance >= kWidth; distance /= 2) {
    if (kHasBias) lane.bias += __shfl_xor_sync(kAllLanes, lane.bias, distance);
    if (counts) lane.skipped += __shfl_xor_sync(kAllLanes, lane.skipped, distance);
  }
  count -= lane.skipped;

  constexpr int kKept = Slice::kColumns > kSplit ? Slice::kColumns / kSplit : 1;
  constexpr int kCopies = kSplit * kKept / Slice::kColumns;  // lanes left with the same column
#pragma unroll
  for (int i = 0; i < kKept; ++i) {
    if (kHasBias) lane.acc[i] += lane.bias;
    if (How == Pooling::max && count == 0) lane.acc[i] = 0;
  }
  if (How != Pooling::max && call.mean && count > 1) {
#pragma unroll
    for (int i = 0; i < kKept; ++i) lane.acc[i] /= static_cast<float>(count);
  }
  if (bag < call.bags && turn % kCopies == 0) {
    store<kKept>(call.out + item * Slice::kColumns + column, lane.acc);
  }
  if (slice == 0 && (unsound || lane.faulty)) report_fault(call, faults, bag);
}

template <class Slice>
bool is_aligned(const Call& call) {
  const auto aligned = [](const std::uint8_t* first, std::int64_t stride, int piece) {
    return (reinterpret_cast<std::uintptr_t>(first) | stride) % piece == 0;
  };
  return aligned(call.table, call.row_stride, Slice::kPiece) &&
         aligned(call.pairs, call.pair_stride, Slice::kPairPiece);
}

// Launches the first slice that divides the row, and whose loads the table's alignment allows.
template <class Index, class Slice, class... Narrower>
int pool(const Call& call, const Launch& launch) {
  const bool aligned = is_aligned<Slice>(call);
  if constexpr (sizeof...(Narrower) > 0) {
    if (!aligned || call.dim % Slice::kColumns != 0) return pool<Index, Narrower...>(call, launch);
  }
  auto kernel = call.pooling == Pooling::sum        ? pool_bags<Slice, Index, Pooling::sum>
                : call.pooling == Pooling::weighted ? pool_bags<Slice, Index, Pooling::weighted>
                                                    : pool_bags<Slice, Index, Pooling::max>;
  if constexpr (sizeof...(Narrower) == 0) {
    if (!aligned) {
      kernel = call.pooling == Pooling::max ? pool_bags<Slice, Unaligned, Pooling::max>
                                            : pool_bags<Slice, Unaligned, Pooling::weighted>;
    }
  }
  constexpr int kItems = Slice::kThreads / Slice::kSplit;
  const std::int64_t blocks = (call.bags * slices_in_row<Slice>(call) + kItems - 1) / kItems;
  return launch_kernel(kernel, blocks, Slice::kThreads, launch, call, launch.faults);
}

template <class Index, class Slice, class... Narrower>
int load_all() {
  const int error = kernstamp::detail::load_kernels(pool_bags<Slice, Index, Pooling::sum>,
                                                    pool_bags<Slice, Index, Pooling::weighted>,
                                                    pool_bags<Slice, Index, Pooling::max>);
  if (error != cudaSuccess) return error;
  if constexpr (sizeof...(Narrower) > 0) {
    return load_all<Index, Narrower...>();
  } else {
    return kernstamp::detail::load_kernels(pool_bags<Slice, Unaligned, Pooling::weighted>,
                                           pool_bags<Slice, Unaligned, Pooling::max>);
  }
}

template <class Index, class... Slices>
constexpr CudaEntry kEntry = {pool<Index, Slices...>};

template <class Index, class... Slices>
constexpr kernstamp::detail::KernelCode kCode = {
    &kEntry<Index, Slices...>, load_all<Index, Slices...>, KERNSTAMP_CUDA_ARCHITECTURES};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
