// The loops over one bag's entries on the CPU, and their prefetching.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/cpu_decode.h"
#include "templates/embedding_bag/cpu_joins.h"
#include "templates/embedding_bag/cpu_output.h"
#include "templates/embedding_bag/cpu_strip.h"

namespace kernstamp::embedding_bag::detail {
namespace {

template <class Row>
KERNSTAMP_INLINE bool is_cached(const Call& call) {
  return static_cast<std::uint64_t>(call.rows) * call.row_stride <= Row::kCachedBytes;
}

// Where this holds, rows are prefetched whole to the second-level cache, and from twice as far.
template <class Row>
KERNSTAMP_INLINE bool is_deep(const Call& call) {
  return static_cast<std::uint64_t>(call.rows) * call.row_stride > Row::kNearBytes &&
         call.deep_second_level;
}

// Rows with gaps between them defeat the hardware's own prefetching.
template <class Row, std::int64_t Columns>
KERNSTAMP_INLINE void prefetch_output(const std::uint8_t* row, std::uint64_t stride, bool deep) {
  const std::uint64_t later = reinterpret_cast<std::uint64_t>(row) + 2 * stride;
  if (Columns * 4 > Row::kLongBytes && deep) {
#pragma GCC unroll 1
    for (std::int64_t at = 0; at < Columns * 4; at += kCacheLine) {
      __builtin_prefetch(bytes_at(later + 2 * stride + at), 0, kSecondLevel);
    }
    return;
  }
#pragma GCC unroll 8
  for (std::int64_t at = 0; at < Columns * 4; at += kCacheLine) {
    __builtin_prefetch(bytes_at(later + at));
  }
}

// This holds what a tile has summed of one bag so far.
template <class Row, class Index, Pooling How, class Pairs, class Tile>
struct Sums {
  using Format = typename Row::Format;
  static constexpr int kPrefetch = Row::kPrefetch;
  static constexpr std::int64_t kBytes =
      Tile::kUnits * Format::kUnitBytes + Strip<Format, Pairs>::kFusedBytes;

  const Strip<Format, Pairs> strip;
  const Index* const indices;
  const std::uint64_t rows;
  const bool many_walks;
  const bool slow_walks;
  const bool deep;
  Tile tile;
  const float* const weights;
  std::int64_t first_weight = 0;  // the position that weights[0] belongs to
  Vector weight = Floats::splat(1);
  Vector odd_bias = Vector{};

  // The tile starts at `unit` of every row. `length` is its units, if they are not fixed. A masked
  // load waits for every line that it spans, so a narrow tile prefetches a whole one.
  KERNSTAMP_INLINE Sums(const Call& call, std::int64_t length, std::int64_t unit)
      : strip(call, unit, Tile::kNarrow ? Format::kLoadUnits : Tile{length}.units()),
        indices(static_cast<const Index*>(call.indices)),
        rows(static_cast<std::uint64_t>(call.rows)),
        many_walks(call.small_page_bytes > Row::kFewWalksBytes),
        slow_walks(call.small_page_bytes > Row::kQuickWalkBytes),
        deep(is_deep<Row>(call)),
        tile{length},
        weights(call.weights) {}

  KERNSTAMP_INLINE void reset() {
    tile.reset(Floats::splat(How == Pooling::max ? -__builtin_inff() : 0.0F));
    odd_bias = Vector{};
    // With a plain 1, the compiler would turn the FMA back into an addition.
    if constexpr (How == Pooling::sum && Tile::kAddsByFma)
      weight = Floats::opaque(Floats::splat(1));
  }

  // `divides` must be a constant, so that the other case leaves no code.
  KERNSTAMP_INLINE void store(float* out, bool empty, bool divides = false, float divisor = 1) {
    if (How == Pooling::max && empty) tile.reset(Vector{});
    // Adding -0 changes no value, and the compiler drops it.
    const bool has_bias = Pairs::kHasBias && How != Pooling::max;
    tile.store(Columns{out, tile.units() * Format::kUnitColumns,
                       has_bias ? Pairs::spread(odd_bias) : Floats::splat(-0.0F), divides,
                       divisor});
  }

  // This returns false if the index is out of range.
  KERNSTAMP_INLINE bool add_entry(std::int64_t p) {
    const auto index = static_cast<std::uint64_t>(indices[p]);
    if (index >= rows) [[unlikely]] {
      return false;
    }
    if constexpr (How == Pooling::weighted) weight = Floats::splat(weights[p - first_weight]);
    if constexpr (Pairs::kBytes > 0) {
      join_codes<Pairs, How>(tile, strip.codes_of(index), strip.pair_of(index), weight, odd_bias);
    } else {
      join_floats<How>(tile, strip.codes_of(index), weight);
    }
    return true;
  }

  // Both loops look ahead past the end of the bag, but not to `limit`.
  KERNSTAMP_INLINE bool add_cached(Range range, std::int64_t limit) {
    const Index* ahead = indices + (range.end + kPrefetch <= limit ? kPrefetch : 0);
    for (std::int64_t p = range.begin; p < range.end; ++p) {
      if constexpr (kPrefetch > 0 && Tile::kPrefetchesInCache) {
        strip.template prefetch_first<kBytes>(ahead[p]);
      }
      if (!add_entry(p)) return false;
    }
    return true;
  }

  // A prefetch stays in the core's window until its page is found. So where that is slow, several
  // are put side by side, for their page walks to overlap.
  KERNSTAMP_INLINE void announce(std::int64_t p) const {
    if (!slow_walks) {
      strip.announce(indices[p + 2 * kPrefetch]);
    } else if ((p & (Row::kBurst - 1)) == 0) {
#pragma GCC unroll 8
      for (std::int64_t q = 0; q < Row::kBurst; ++q) strip.announce(indices[p + q + 2 * kPrefetch]);
    }
  }

  // Long rows, and those of several whole lines, keep the first level busy as it is, and more
  // prefetches only slow them. Two lines are still announced where most need a page walk. After the
  // first lines of a long row, the hardware fetches the rest.
  KERNSTAMP_INLINE bool add_distant(Range range, std::int64_t limit) {
    constexpr bool kLong = kBytes > Row::kLongBytes;
    const bool busy = kLong || deep || (Pairs::kBytes == 0 && strip.is_whole_lines());
    const bool has_room = !busy || (kBytes <= 2 * kCacheLine && many_walks && !deep);
    const std::int64_t announcing = kPrefetch == 0 || !has_room || strip.stride > Row::kLongBytes
                                        ? 0
                                        : limit - 2 * kPrefetch - Row::kBurst;
    const std::int64_t ahead = deep ? 2 * kPrefetch : kPrefetch;
    for (std::int64_t p = range.begin; p < range.end; ++p) {
      if (p < announcing) announce(p);
      if (kPrefetch > 0 && p < limit - ahead) [[likely]] {
        const std::uint64_t index = indices[p + ahead];
        if (deep) {
          strip.template prefetch_first<kBytes, kSecondLevel>(index);
          strip.template prefetch_last<Tile::kWholeRow, kSecondLevel>(index);
        } else {
          strip.template prefetch_first<(kLong ? Row::kLongLeadBytes : kBytes)>(index);
          if (!busy) strip.template prefetch_last<Tile::kWholeRow>(index);
        }
      }
      if (!add_entry(p)) return false;
    }
    return true;
  }

  // The sums are put away by hand. Were they live across the call, the compiler would keep them in
  // memory for short bags too.
  KERNSTAMP_INLINE std::int64_t next_piece(Pieces& pieces, bool first) {
    volatile Vector kept[Tile::kAccumulators + 2];
    tile.save(kept + 2);
    kept[0] = odd_bias;
    kept[1] = weight;
    const std::int64_t length = pieces.next(pieces, first);
    tile.restore(kept + 2);
    odd_bias = kept[0];
    weight = kept[1];
    return length;
  }
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
