// Each lane of a team checks entries, and adds up its slice of their rows.
#pragma once

#include <type_traits>

#include "kernstamp/detail/embedding_bag/entries.h"
#include "kernstamp/detail/embedding_bag/gpu_call.h"
#include "kernstamp/detail/kernel.cuh"
#include "templates/embedding_bag/cuda_formats.h"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// These two stand in for an index type, and read its width at run time.
struct AnyIndex {};
// This one is also for tables that wide loads cannot read, and for 8-bit rows with an f16 scale. It
// adds in the same order, so where a table lies never changes a result.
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

// Lanes read this in place of padding, of a bad index, and of places past the bag's end.
__device__ uint4 zero_tile[kWarp];

// An address says where an entry's tile is, and its scale and bias.
template <bool Scaled>
struct alignas(8) Address {
  const std::uint8_t* tile;
};

template <>
struct alignas(16) Address<true> {
  const std::uint8_t* tile;
  const std::uint8_t* pair;
};

// Pooling::sum serves plain sums only: it knows nothing of pruning or skipping.
template <class Slice, class Index, Pooling How>
struct Lane {
  using Format = typename Slice::Format;
  static constexpr bool kScaled = Format::kPairBytes > 0;
  static constexpr bool kAligned = !std::is_same_v<Index, Unaligned>;
  static constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  static constexpr int kStaged = kTeam * Slice::kRounds;  // entries checked at a time

  // Each team has one stage. The spare places keep teams on different memory banks.
  struct Stage {
    Address<kScaled> addresses[kStaged + Slice::kSplit];
    // An extra is the weight. A max adds it, so it is minus infinity for no row, and else 0.
    float extras[How == Pooling::sum ? 1 : kStaged + Slice::kSplit];
  };

  struct Row {
    std::uint32_t words[(Slice::kBytes + 3) / 4];
    std::uint32_t pair[2];
    float extra;
  };

  const Call& table;
  const GpuCall& batch;
  Stage& stage;
  int member;  // this lane's place in its team
  unsigned byte_in_tile;
  bool first_tile;
  // This covers the entries that this lane checked. A mean divides by it, and a max counts rows.
  std::conditional_t<How == Pooling::weighted, double, std::int64_t> divisor = 0;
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
      std::int64_t row = indices[round];
      const bool valid = is_row(table, row);
      bool kept = valid && row != table.padding;
      bool counted = kept;
      if constexpr (How == Pooling::sum) {
        faulty |= entry < left && !valid;
      } else if (entry < left && (!valid || table.mapped)) {
        const Entry found = entry_of(table, row);
        row = found.value;
        kept = found.kind == Entry::Kind::row;
        counted = kept || found.kind == Entry::Kind::pruned;
        note_if_bad(found.kind);
      }
      Address<kScaled> address{kept ? tile + row * table.row_stride : zeros};
      if constexpr (kScaled) address.pair = kept ? table.pairs + row * table.pair_stride : zeros;
      stage.addresses[entry] = address;

      if constexpr (How == Pooling::weighted) {
        // A weight of 1 changes no bit, so this also serves sums that prune or skip.
        const bool weighted = counted && batch.weights != nullptr;
        const float weight = weighted ? __ldg(batch.weights + first_weight + entry) : 1.0F;
        stage.extras[entry] = kept ? weight : 1.0F;
        if (table.mean && counted) divisor += table.by_weight ? weight : 1.0F;
      } else {
        if constexpr (How == Pooling::max) stage.extras[entry] = kept ? -0.0F : -INFINITY;
        divisor += How == Pooling::max ? kept : counted;
      }
    }
  }

  __device__ __forceinline__ void note_if_bad(Entry::Kind kind) {
    const bool skipped = kind == Entry::Kind::bad_index && batch.skip_bad;
    if (skipped && first_tile && batch.skipped != nullptr) atomicAdd(batch.skipped, 1ULL);
    faulty |= kind >= Entry::Kind::bad_index && !skipped;
  }

  // Makes the bag's row NaN, since a caller that does not wait may use it before it hears of the
  // fault. A divisor of 0 would turn it back into zeros.
  __device__ __forceinline__ void fill_with_nan() {
#pragma unroll
    for (float& sum : acc) sum = NAN;
    if constexpr (How == Pooling::weighted) {
      divisor = NAN;
    } else {
      divisor = 1;
    }
  }

  __device__ __forceinline__ std::int64_t index_at(std::int64_t position) const {
    if constexpr (std::is_integral_v<Index>) {
      return __ldcs(static_cast<const Index*>(batch.indices) + position);
    } else {
      return integer_at(batch.indices, batch.wide_indices, position);
    }
  }

  __device__ __forceinline__ bool has_f32_pair() const {
    return Format::kPairBytes == 8 && (kAligned || !table.scale_first);
  }

  __device__ __forceinline__ Row fetch(int entry) const {
    const Address<kScaled> address = stage.addresses[entry];
    Row row{};
    if constexpr (kAligned) {
      load<Slice::kBytes, Slice::kPiece>(address.tile + byte_in_tile, row.words);
      if constexpr (kScaled) load<Format::kPairBytes, Slice::kPairPiece>(address.pair, row.pair);
    } else {
      load_anywhere<Slice::kBytes>(address.tile + byte_in_tile, row.words);
      if constexpr (kScaled) {
        load_anywhere<4>(address.pair, row.pair);
        if (has_f32_pair()) load_anywhere<4>(address.pair + 4, row.pair + 1);
      }
    }
    row.extra = How == Pooling::sum ? 1.0F : stage.extras[entry];
    return row;
  }

  __device__ __forceinline__ void add(const Row& row) {
    float scale = 1;
    float row_bias = -0.0F;  // adding it changes no value, so the compiler drops it
    if constexpr (kScaled) {
      const bool wide = has_f32_pair();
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

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
