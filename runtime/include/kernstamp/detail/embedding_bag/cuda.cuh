// The part of a CUDA embedding-bag kernel that no manifest changes.
//
// A row is cut into slices of a few bytes, one for a lane, and kLanes slices make a tile. A team of
// kLanes x kSplit lanes of one warp pools one tile of one bag. Its lanes first check one entry each
// and leave the row's address in shared memory, so that the loop over rows has no test or branch.
// Then kSplit rows are read side by side, and their sums combined at the end. Generated code
// supplies the Slice.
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
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kThreadsPerSm = 2048;
#elif __CUDA_ARCH__ > 800
constexpr int kThreadsPerSm = 1536;
#else
constexpr int kThreadsPerSm = 1024;
#endif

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

// Read in place of padding, of a bad index, and of places past the bag's end.
__device__ uint4 zero_tile[kWarp];

// Where an entry's tile is, and its scale and bias.
template <bool Scaled>
struct alignas(8) Address {
  const std::uint8_t* tile;
};

template <>
struct alignas(16) Address<true> {
  const std::uint8_t* tile;
  const std::uint8_t* pair;
};

template <class Slice, class Index, Pooling How>
struct Lane {
  using Format = typename Slice::Format;
  static constexpr bool kScaled = Format::kPairBytes > 0;
  static constexpr bool kAligned = !std::is_same_v<Index, Unaligned>;
  static constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  static constexpr int kStaged = kTeam * Slice::kRounds;  // entries checked at a time

  // One for a team. The spare places keep teams on different memory banks.
  struct Stage {
    Address<kScaled> addresses[kStaged + Slice::kSplit];
    // The weight; or for max, what to add: minus infinity where there is no row, and else 0.
    float extras[How == Pooling::sum ? 1 : kStaged + Slice::kSplit];
  };

  struct Row {
    std::uint32_t words[(Slice::kBytes + 3) / 4];
    std::uint32_t pair[2];
    float extra;
  };

  const Call& call;
  Stage& stage;
  int member;  // this lane's place in its team
  unsigned byte_in_tile;
  std::int64_t count = 0;  // of the entries that this lane checked and kept
  bool faulty = false;
  float bias = 0;  // summed apart: one addition a row, not one a column
  float acc[Slice::kColumns];

  // Stages the `left` entries from `position`, whose weights begin at `first_weight`.
  __device__ __forceinline__ void check_entries(const std::uint8_t* tile, std::int64_t position,
                                                std::int64_t first_weight, int left) {
    const auto* zeros = reinterpret_cast<const std::uint8_t*>(zero_tile);
    std::int64_t indices[Slice::kRounds];
#pragma unroll
    for (int round = 0; round < Slice::kRounds; ++round) {
      const int entry = round * kTeam + member;
      indices[round] = entry < left ? index_at(position + entry) : -1;
    }
#pragma unroll
    for (int round = 0; round < Slice::kRounds; ++round) {
      const int entry = round * kTeam + member;
      const std::int64_t index = indices[round];
      const bool valid = is_row(call, index);
      const bool kept = valid && index != call.padding;
      faulty |= entry < left && !valid;
      count += kept;
      Address<kScaled> address{kept ? tile + index * call.row_stride : zeros};
      if constexpr (kScaled) address.pair = kept ? call.pairs + index * call.pair_stride : zeros;
      stage.addresses[entry] = address;
      if constexpr (How == Pooling::max) stage.extras[entry] = kept ? 0.0F : -INFINITY;
      if constexpr (How == Pooling::weighted) {
        // The unaligned kernel also serves plain sums: a weight of 1 changes no bit.
        const bool weighted = kept && (kAligned || call.weights != nullptr);
        stage.extras[entry] = weighted ? __ldg(call.weights + first_weight + entry) : 1.0F;
      }
    }
  }

  __device__ __forceinline__ std::int64_t index_at(std::int64_t position) const {
    if constexpr (kAligned) {
      return __ldcs(static_cast<const Index*>(call.indices) + position);
    } else {
      return integer_at(call.indices, call.wide_indices, position);
    }
  }

  __device__ __forceinline__ Row fetch(int entry) const {
    const Address<kScaled> address = stage.addresses[entry];
    Row row{};
    if constexpr (kAligned) {
      load<Slice::kBytes, Slice::kPiece>(address.tile + byte_in_tile, row.words);
      if constexpr (kScaled) load<Format::kPairBytes, Slice::kPairPiece>(address.pair, row.pair);
    } else {
      load_anywhere<Slice::kBytes>(address.tile + byte_in_tile, row.words);
      if constexpr (kScaled) load_anywhere<Format::kPairBytes>(address.pair, row.pair);
    }
    row.extra = How == Pooling::sum ? 1.0F : stage.extras[entry];
    return row;
  }

  __device__ __forceinline__ void add(const Row& row) {
    float scale = 1;
    float row_bias = -0.0F;  // adding it changes no value, so the compiler drops it
    if constexpr (kScaled) {
      const bool wide = Format::kPairBytes == 8;
      scale = wide ? as_float(row.pair[0]) : F16::field<0>(row.pair[0]);
      row_bias = wide ? as_float(row.pair[1]) : F16::field<1>(row.pair[0]);
    }
    if constexpr (How == Pooling::max) {
      row_bias += row.extra;
      Slice::add(acc, row.words, [&](float most, float x) {
        return max_keeping_nan(most, fmaf(x, scale, row_bias));
      });
    } else {
      const float factor = row.extra * scale;
      if constexpr (kScaled) bias = fmaf(row.extra, row_bias, bias);
      Slice::add(acc, row.words, [&](float sum, float x) { return fmaf(factor, x, sum); });
    }
  }
};

// Joins the lanes that share a slice, in a fixed order. Each round halves the columns that a lane
// keeps, so no column is passed on twice. Returns the first column that this lane is left with.
template <int Columns, int Distance, int LastDistance, class Join>
__device__ __forceinline__ int combine(float* acc, int member, const Join& join) {
  if constexpr (Distance < LastDistance) {
    return 0;
  } else if constexpr (Columns == 1) {
    acc[0] = join(acc[0], __shfl_xor_sync(kAllLanes, acc[0], Distance));
    return combine<1, Distance / 2, LastDistance>(acc, member, join);
  } else {
    constexpr int kHalf = Columns / 2;
    const bool upper = (member & Distance) != 0;
#pragma unroll
    for (int i = 0; i < kHalf; ++i) {
      const float given = upper ? acc[i] : acc[i + kHalf];
      acc[i] = join(upper ? acc[i + kHalf] : acc[i], __shfl_xor_sync(kAllLanes, given, Distance));
    }
    return (upper ? kHalf : 0) + combine<kHalf, Distance / 2, LastDistance>(acc, member, join);
  }
}

template <int Distance, int LastDistance, class T>
__device__ __forceinline__ T sum_across(T value) {
#pragma unroll
  for (int distance = Distance; distance >= LastDistance; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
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

__device__ __attribute__((noinline)) void report_fault(const Call& call, const FaultSink& faults,
                                                       std::int64_t bag) {
  report(faults, bag, fault_in_bag(call, bag, offset_range(call, bag)));
}

template <class Slice>
__host__ __device__ int slices_in_row(const Call& call) {
  return (Slice::kDim > 0 ? Slice::kDim : static_cast<int>(call.dim)) / Slice::kColumns;
}

template <class Slice>
__host__ __device__ unsigned tiles_in_row(const Call& call) {
  return (slices_in_row<Slice>(call) + Slice::kLanes - 1) / Slice::kLanes;
}

// Writes this lane's share of its slice, which starts at `out` unless it is `idle`.
template <class Slice, class Index, Pooling How>
__device__ __forceinline__ void finish(Lane<Slice, Index, How>& lane, float* out, bool idle) {
  constexpr int kHalfTeam = Slice::kLanes * Slice::kSplit / 2;
  constexpr int kKept = Slice::kColumns > Slice::kSplit ? Slice::kColumns / Slice::kSplit : 1;
  constexpr int kCopies = Slice::kSplit * kKept / Slice::kColumns;  // lanes with the same column
  const int column = combine<Slice::kColumns, kHalfTeam, Slice::kLanes>(
      lane.acc, lane.member,
      [](float a, float b) { return How == Pooling::max ? max_keeping_nan(a, b) : a + b; });
  if constexpr (How != Pooling::max && Slice::Format::kPairBytes > 0) {
    const float bias = sum_across<kHalfTeam, Slice::kLanes>(lane.bias);
#pragma unroll
    for (int i = 0; i < kKept; ++i) lane.acc[i] += bias;
  }
  if (How == Pooling::max || lane.call.mean) {
    const std::int64_t count = sum_across<kHalfTeam, 1>(lane.count);
#pragma unroll
    for (int i = 0; i < kKept; ++i) {
      if (How != Pooling::max) lane.acc[i] /= static_cast<float>(count);
      if (count == 0) lane.acc[i] = 0;
    }
  }
  if (!idle && lane.member / Slice::kLanes % kCopies == 0) store<kKept>(out + column, lane.acc);
}

// The schedule's blocks, or as many as this architecture has threads for.
template <class Slice>
constexpr int kResidentBlocks =
    Slice::kBlocksPerSm * Slice::kThreads <= kThreadsPerSm ? Slice::kBlocksPerSm
                                                           : kThreadsPerSm / Slice::kThreads;

template <class Slice, class Index, Pooling How>
__global__ void __launch_bounds__(Slice::kThreads, kResidentBlocks<Slice>)
    pool_bags(const __grid_constant__ Call call, const __grid_constant__ FaultSink faults) {
  using ThisLane = Lane<Slice, Index, How>;
  constexpr int kTeams = Slice::kThreads / ThisLane::kTeam;
  __shared__ typename ThisLane::Stage stages[kTeams];
  const int member = static_cast<int>(threadIdx.x % ThisLane::kTeam);
  const std::uint64_t team = std::uint64_t{blockIdx.x} * kTeams + threadIdx.x / ThisLane::kTeam;
  const auto bag = static_cast<std::int64_t>(team / tiles_in_row<Slice>(call));
  const int first_slice = static_cast<int>(team % tiles_in_row<Slice>(call)) * Slice::kLanes;
  const int slice = first_slice + member % Slice::kLanes;

  // Every lane stays to the end, for the votes and shuffles. One past the row's end reads the
  // tile's first slice; one with no bag, or an unsound bag, has no entries.
  const bool past_row = slice >= slices_in_row<Slice>(call);
  Range range = bag < call.bags ? offset_range(call, bag) : Range{};
  const bool unsound = bag < call.bags && !is_sound(call, bag, range);
  if (unsound) range = {};

  ThisLane lane{call, stages[threadIdx.x / ThisLane::kTeam], member,
                past_row ? 0U : static_cast<unsigned>(slice - first_slice) * Slice::kBytes};
#pragma unroll
  for (float& acc : lane.acc) acc = How == Pooling::max ? -INFINITY : 0.0F;
#pragma unroll 1
  for (std::int64_t p = range.begin; __any_sync(kAllLanes, p < range.end); p += ThisLane::kStaged) {
    const int left =
        static_cast<int>(max(min(range.end - p, std::int64_t{ThisLane::kStaged}), std::int64_t{0}));
    __syncwarp();
    lane.check_entries(call.table + first_slice * Slice::kBytes, p,
                       call.positional ? p - range.begin : p, left);
    __syncwarp();
    int done = 0;
#pragma unroll 1
    do {
      const int entry = done + member / Slice::kLanes;
      if constexpr (ThisLane::kAligned) {
        Slice::step(lane, entry);
      } else {
        lane.add(lane.fetch(entry));
      }
      done += Slice::kSplit * (ThisLane::kAligned ? Slice::kUnroll : 1);
    } while (__any_sync(kAllLanes, done < left));
  }

  const std::int64_t dim = Slice::kDim > 0 ? Slice::kDim : call.dim;
  finish(lane, call.out + bag * dim + slice * Slice::kColumns, past_row || bag >= call.bags);
  if (first_slice == 0 && (unsound || lane.faulty)) report_fault(call, faults, bag);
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
  constexpr int kTeams = Slice::kThreads / (Slice::kLanes * Slice::kSplit);
  const std::int64_t blocks = (call.bags * tiles_in_row<Slice>(call) + kTeams - 1) / kTeams;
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
