// The part of a CPU embedding-bag kernel that no manifest changes: the walk over bags and their
// entries. Generated code supplies the tiles, each of which keeps some columns in registers, and
// `Row`, which has the tuned numbers.
//
//   for each range of bags          pool_ranges
//     for each tile of the row      Row::pool
//       for each bag                BagRange::pool
//         for each entry            Sums::add_cached or add_distant
//           for each block          Tile::add, which is unrolled
#pragma once

#include "kernstamp/detail/descriptor.h"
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
  const bool slow_walks;
  const bool deep;
  Tile tile;
  const float* weights = nullptr;
  std::int64_t first_weight = 0;  // the position that weights[0] belongs to
  Vector weight = Floats::splat(1);
  Vector odd_bias = Vector{};

  KERNSTAMP_INLINE void reset(float start) {
    tile.reset(Floats::splat(start));
    odd_bias = Vector{};
    // With a plain 1, the compiler would turn the FMA back into an addition.
    if constexpr (How == Pooling::sum && Tile::kAddsByFma)
      weight = Floats::opaque(Floats::splat(1));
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
  // prefetches only slow them. After the first lines of a long one, the hardware fetches the rest.
  KERNSTAMP_INLINE bool add_distant(Range range, std::int64_t limit) {
    constexpr bool kLong = kBytes > Row::kLongBytes;
    const bool busy = kLong || deep || (Pairs::kBytes == 0 && strip.is_whole_lines());
    const std::int64_t announcing = kPrefetch == 0 || busy || strip.stride > Row::kLongBytes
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

// Each tile of the row pools these bags before any tile goes on to later ones.
template <class Row, class Index, Pooling How, class Pairs>
struct BagRange {
  using Format = typename Row::Format;
  static constexpr bool kPlainSum = How == Pooling::sum;

  const Call& call;
  const Share& share;
  Cursor from;
  std::int64_t end_bag;
  std::int64_t end_position = 0;  // set by pool()

  // This pools the tile that starts at `unit` of every row. `length` is its units, if they are not
  // fixed. It returns false if there is a fault.
  template <class Tile>
  __attribute__((noinline)) bool pool(std::int64_t length, std::int64_t unit) {
    const std::int64_t units = Tile{length}.units();
    const std::int64_t columns = units * Format::kUnitColumns;
    Sums<Row, Index, How, Pairs, Tile> sums{{call, unit, units},
                                            static_cast<const Index*>(call.indices),
                                            static_cast<std::uint64_t>(call.rows),
                                            call.small_page_bytes > Row::kQuickWalkBytes,
                                            is_deep<Row>(call),
                                            {length},
                                            call.weights};
    std::uint8_t* out = share.out + (from.bag - share.from.bag) * call.out_stride +
                        unit * Format::kUnitColumns * (call.element == Element::f32 ? 4 : 2);
    const bool direct = call.element == Element::f32 && !call.mean;
    const bool cached = (kPlainSum || Tile::kAlwaysHasCachedLoop) && is_cached<Row>(call);
    const bool deep_output = call.deep_second_level;
    alignas(Vector) float unfinished[(Tile::kUnits + kBlock - 1) * Format::kUnitColumns];
    if constexpr (Tile::kNarrow) Floats::store(unfinished, Vector{});

    Cursor at = from;
    for (; at.bag < end_bag; ++at.bag, out += call.out_stride) {
      Range range{at.position, end_of(call, at)};
      std::int64_t limit = share.to.position;
      if (!fits(call, range, limit)) return false;
      at.position = range.end;
      std::int64_t count = range.end - range.begin;
      sums.reset(How == Pooling::max ? -__builtin_inff() : 0.0F);
      prefetch_output<Row, Tile::kUnits * Format::kUnitColumns>(out, call.out_stride, deep_output);
      if (How == Pooling::weighted && call.positional) sums.first_weight = range.begin;
      for (bool first = true;; first = false) {
        if (!(cached ? sums.add_cached(range, limit) : sums.add_distant(range, limit)))
          return false;
        if (share.pieces == nullptr) [[likely]] {
          break;
        }
        range.end = limit = sums.next_piece(*share.pieces, first);
        if (limit < 0) break;
        count += limit;
      }

      if (How == Pooling::max && count == 0) sums.reset(0);
      // Adding -0 changes no value, and the compiler drops it.
      const bool has_bias = Pairs::kBytes > 0 && How != Pooling::max;
      sums.tile.store(
          Columns<Tile::kNarrow>{direct ? reinterpret_cast<float*>(out) : unfinished, columns,
                                 has_bias ? Pairs::spread(sums.odd_bias) : Floats::splat(-0.0F)});
      if (!direct) [[unlikely]] {
        finish(unfinished, columns, divisor(at.bag, count), call.element, out);
      }
    }
    end_position = at.position;
    return true;
  }

  [[nodiscard]] KERNSTAMP_INLINE float divisor(std::int64_t bag, std::int64_t count) const {
    if (How == Pooling::max || !call.mean) return 1;
    return share.divisors != nullptr ? share.divisors[bag] : static_cast<float>(count);
  }
};

// This prefetches the entries of a share that no earlier one looks ahead to.
template <class Row, class Index, class Pairs>
KERNSTAMP_INLINE void start_prefetching(const Call& call, const Share& share) {
  constexpr std::int64_t kMostUnits = Row::kFirstRowsBytes / Row::Format::kUnitBytes;
  const std::int64_t units = call.dim / Row::Format::kUnitColumns;
  const Strip<typename Row::Format, Pairs> strip(call, 0, units < kMostUnits ? units : kMostUnits);
  const bool deep = is_deep<Row>(call);
  const std::int64_t reach = share.from.position + (deep ? 2 * Row::kPrefetch : Row::kPrefetch);
  const std::int64_t end = reach < share.to.position ? reach : share.to.position;
#pragma GCC unroll 1
  for (std::int64_t p = share.from.position; p < end; ++p) {
    const std::uint64_t index = static_cast<const Index*>(call.indices)[p];
    if (deep) {
      strip.template prefetch_by_loop<kSecondLevel>(index);
    } else {
      strip.template prefetch_by_loop<kFirstLevel>(index);
    }
  }
}

template <class Row, class Index, Pooling How, class Pairs>
bool pool_ranges(const Call& call, const Share& share) {
  const std::int64_t of_wide_rows = is_cached<Row>(call) ? Row::kCachedRangeBags : Row::kRangeBags;
  const std::int64_t count =
      call.dim <= Row::tile_columns(How == Pooling::sum) ? share.to.bag : of_wide_rows;
  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    const std::int64_t end_bag = count < share.to.bag - at.bag ? at.bag + count : share.to.bag;
    BagRange<Row, Index, How, Pairs> bags{call, share, at, end_bag};
    if (!Row::pool(bags)) return false;
    at = {end_bag, bags.end_position};
  }
  return at.position == share.to.position;
}

template <class Row, class Index, class Pairs>
bool pool_with(const Call& call, const Share& share) {
  start_prefetching<Row, Index, Pairs>(call, share);
  if (call.pooling == Pooling::sum)
    return pool_ranges<Row, Index, Pooling::sum, Pairs>(call, share);
  if (call.pooling == Pooling::max)
    return pool_ranges<Row, Index, Pooling::max, Pairs>(call, share);
  return pool_ranges<Row, Index, Pooling::weighted, Pairs>(call, share);
}

template <class Row, class Index>
bool pool(const Call& call, const Share& share, std::int64_t& /*skipped*/) {
  using Pairs = typename Row::Format::Pairs;
  // Only at 8 bits does a scale-first row have a pair of another width.
  if constexpr (Row::Format::kFused && Pairs::kBytes != F16Pairs::kBytes) {
    if (call.scale_first) return pool_with<Row, Index, F16Pairs>(call, share);
  }
  return pool_with<Row, Index, Pairs>(call, share);
}

template <class Row, class Index>
constexpr CpuEntry kEntry = {pool<Row, Index>, true};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
