// Each lane of a team checks entries, and adds up its slice of their rows.
#pragma once

#include <type_traits>

#include "templates/embedding_bag/cuda_checks.cuh"
#include "templates/embedding_bag/cuda_rows.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// This stands in for an index type, and reads its width at run time. It is for tables that wide
// loads cannot read, and for 8-bit rows with an f16 scale. It adds in the same order, so where a
// table lies never changes a result.
struct Unaligned {};
// This too reads the width at run time, but keeps the wide loads.
struct AnyIndex {};

// A slice is named after its kernel. Without that name, the kernels of both index types share the
// code for the two above.
template <template <class> class Named, class Slice>
Slice without_name(Named<Slice> slice) {
  return slice;
}
template <class NamedSlice>
using Unnamed = decltype(without_name(NamedSlice{}));

// Lanes read this in place of padding, of a bad index, and of places past the bag's end.
__device__ uint4 zero_tile[2 * kWarp];

// An address says where an entry's tile is, and its scale and bias unless those are in the tile.
template <bool Scaled>
struct alignas(8) Address {
  const std::uint8_t* tile;
};

template <>
struct alignas(16) Address<true> {
  const std::uint8_t* tile;
  const std::uint8_t* pair;
};

// Pooling::sum serves plain sums only: it knows nothing of masks, pruning or skipping.
template <class Slice, class Index, Pooling How>
struct Lane {
  using Format = typename Slice::Format;
  static constexpr bool kScaled = Format::kPairBytes > 0 && Format::kBlock == 0;
  static constexpr bool kAligned = !std::is_same_v<Index, Unaligned>;
  static constexpr int kTeam = Slice::kLanes * Slice::kSplit;
  static constexpr int kStaged = kTeam * Slice::kRounds;  // entries checked at a time

  // Each team has one stage. The spare places keep teams on different memory banks.
  struct Stage {
    Address<kScaled> addresses[kStaged + Slice::kSplit];
    // An extra is the weight. A max adds it, so it is minus infinity for no row, and else 0.
    float extras[How == Pooling::sum ? 1 : kStaged + Slice::kSplit];
  };

  const GpuCall& call;
  Stage& stage;
  int member;  // this lane's place in its team
  unsigned byte_in_tile;
  unsigned pair_in_tile;  // for blocks alone
  bool first_tile;
  // This covers the entries that this lane checked. A mean divides by it, and a max counts rows.
  std::conditional_t<How == Pooling::weighted, double, std::int64_t> divisor = 0;
  bool faulty = false;
  float bias = 0;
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
      bool present = entry < left;
      if (How != Pooling::sum && call.mask.values != nullptr && present) [[unlikely]] {
        const std::int64_t flag = mask_at(call.mask, position + entry);
        faulty |= !is_flag(flag);
        present = flag == 1;
        if (!present) indices[round] = -1;
      }
      const auto [row, kept, counted, is_fault] =
          check_entry<How == Pooling::sum>(call, call, indices[round], present, first_tile);
      faulty |= is_fault;
      Address<kScaled> address{kept ? tile + row * call.row_stride : zeros};
      if constexpr (kScaled) address.pair = kept ? call.pairs + row * call.pair_stride : zeros;
      stage.addresses[entry] = address;

      if constexpr (How == Pooling::weighted) {
        // A weight of 1 changes no bit, so this also serves sums that prune or skip.
        const bool weighted = counted && call.weights != nullptr;
        const float weight = weighted ? __ldg(call.weights + first_weight + entry) : 1.0F;
        stage.extras[entry] = kept ? weight : 1.0F;
        if (call.mean && counted) divisor += call.by_weight ? weight : 1.0F;
      } else {
        if constexpr (How == Pooling::max) stage.extras[entry] = kept ? -0.0F : -INFINITY;
        divisor += How == Pooling::max ? kept : counted;
      }
    }
  }

  // Replaces a faulty bag's sums. A divisor of 0 would turn NaN back into zeros.
  __device__ __forceinline__ void fill_faulty_row() {
#pragma unroll
    for (float& sum : acc) sum = faulty_element(call);
    divisor = 1;
    if constexpr (How == Pooling::weighted) divisor += faulty_element(call);
  }

  __device__ __forceinline__ std::int64_t index_at(std::int64_t position) const {
    if constexpr (std::is_integral_v<Index>) {
      return __ldcs(static_cast<const Index*>(call.indices) + position);
    } else {
      return integer_at(call.indices, call.wide_indices, position);
    }
  }

  __device__ __forceinline__ bool has_f32_pair() const {
    return Format::kF32Pair && (kAligned || !call.scale_first);
  }

  __device__ __forceinline__ Row<Slice> fetch(int entry) const {
    const Address<kScaled> address = stage.addresses[entry];
    const std::uint8_t* pair = nullptr;
    if constexpr (kScaled) pair = address.pair;
    if constexpr (Format::kBlock != 0) pair = address.tile + pair_in_tile;
    Row<Slice> row{};
    row.template fetch<kAligned>(address.tile + byte_in_tile, pair, has_f32_pair());
    row.extra = How == Pooling::sum ? 1.0F : stage.extras[entry];
    return row;
  }

  __device__ __forceinline__ void add(const Row<Slice>& row) {
    row.template add_to<How>(acc, bias, has_f32_pair());
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
