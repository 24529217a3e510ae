// The part of a CPU embedding-bag kernel that no manifest changes: the walk over bags and their
// entries. Generated code supplies the tiles, each of which keeps some columns in registers, and
// `Row`, which has the tuned numbers.
//
//   for each range of bags          pool_ranges
//     for each tile of the row      Row::pool
//       for each bag                BagRange::pool
//         for each entry            Sums::add_cached or add_distant
//           for each load           Tile::add, which is unrolled
//
// A row of one tile, in a table that fits in the cache, takes the shorter walk of cpu_whole_rows.h.
// Sums over a few f32 columns take that of cpu_thin_rows.h, and over many that of cpu_wide_rows.h.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/cpu_normalize.h"
#include "templates/embedding_bag/cpu_sums.h"
#include "templates/embedding_bag/cpu_thin_rows.h"
#include "templates/embedding_bag/cpu_whole_rows.h"
#include "templates/embedding_bag/cpu_wide_rows.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// These repay the build time of wide tiles, and of a loop for tables in the cache. A weighted sum
// of floats is a product with a sparse matrix.
template <class Format>
constexpr bool is_favoured(Pooling how) {
  return how == Pooling::sum || (how == Pooling::weighted && Format::kIsFloat);
}

// Each tile of the row pools these bags before any tile goes on to later ones.
template <class Row, class Index, Pooling How, class Pairs>
struct BagRange {
  using Format = typename Row::Format;
  static constexpr bool kFavoured = is_favoured<Format>(How);

  const Call& call;
  const Share& share;
  Cursor from;
  std::int64_t end_bag;
  std::int64_t end_position = 0;  // set by pool()

  // This pools the tile that starts at `unit` of every row. `length` is its units, if they are not
  // fixed. It returns false if there is a fault.
  template <class Tile>
  __attribute__((noinline)) bool pool(std::int64_t length, std::int64_t unit) {
    Sums<Row, Index, How, Pairs, Tile> sums(call, length, unit);
    const std::int64_t columns = sums.tile.units() * Format::kUnitColumns;
    std::uint8_t* out = share.out + (from.bag - share.from.bag) * call.out_stride +
                        unit * Format::kUnitColumns * (call.element == Element::f32 ? 4 : 2);
    const bool direct = call.element == Element::f32 && !call.mean;
    const bool cached = (kFavoured || Tile::kAlwaysHasCachedLoop) && is_cached<Row>(call);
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
      sums.reset();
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

      sums.store(direct ? reinterpret_cast<float*>(out) : unfinished, count == 0);
      if (!direct) [[unlikely]] {
        const float divisor = call.mean ? divisor_of(share.divisors, at.bag, count) : 1;
        finish(unfinished, columns, divisor, call.element, out);
      }
    }
    end_position = at.position;
    return true;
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

// Sums for 16-bit output are pooled on the stack, and a whole range is rounded at once.
template <class Row>
__attribute__((noinline)) bool pool_rounded(const Call& call, const Share& share,
                                            std::int64_t count,
                                            bool (*pool)(const Call&, const Share&, Cursor&,
                                                         std::int64_t)) {
  alignas(Vector) float unfinished[Row::kUnfinishedBytes / 4];
  Call floats = call;
  floats.element = Element::f32;
  floats.out_stride = call.dim * 4;
  const std::int64_t fitting = Row::kUnfinishedBytes / floats.out_stride;
  count = count < fitting ? count : fitting;
  Share part = share;
  part.out = reinterpret_cast<std::uint8_t*>(unfinished);
  for (Cursor at = share.from; at.bag < share.to.bag; part.from = at) {
    std::uint8_t* const out = share.out + (at.bag - share.from.bag) * call.out_stride;
    if (!pool(floats, part, at, count)) return false;
    round_rows(call, unfinished, at.bag - part.from.bag, out);
  }
  return part.from.position == share.to.position;
}

// This pools up to `count` bags from `at`, and moves that past them.
template <class Row, class Index, Pooling How, class Pairs>
bool pool_range(const Call& call, const Share& share, Cursor& at, std::int64_t count) {
  const std::int64_t end_bag = count < share.to.bag - at.bag ? at.bag + count : share.to.bag;
  BagRange<Row, Index, How, Pairs> bags{call, share, at, end_bag};
  if (!Row::pool(bags)) return false;
  at = {end_bag, bags.end_position};
  return true;
}

template <class Row, class Index, Pooling How, class Pairs>
bool pool_ranges(const Call& call, const Share& share) {
  if constexpr (requires { typename Row::WholeTile; }) {
    if (is_cached<Row>(call) && share.pieces == nullptr) {
      return pool_blocks<Row>(call, share, WholeRows<Row, Index, How, Pairs>::pool);
    }
  }
  const std::int64_t of_tiles = is_cached<Row>(call) ? Row::kCachedRangeBags : Row::kRangeBags;
  const bool is_one_tile = call.dim <= Row::tile_columns(is_favoured<typename Row::Format>(How));
  const std::int64_t count = is_one_tile ? share.to.bag : of_tiles;
  if (call.element != Element::f32 && !call.mean && call.dim >= kBlock &&
      call.dim * 8 <= Row::kUnfinishedBytes) {
    return pool_rounded<Row>(call, share, count, pool_range<Row, Index, How, Pairs>);
  }
  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    if (!pool_range<Row, Index, How, Pairs>(call, share, at, count)) return false;
  }
  return at.position == share.to.position;
}

template <class Row, class Index, class Pairs>
bool pool_with(const Call& call, const Share& share) {
  if constexpr (requires { Row::kMostThinDim; }) {
    if (call.dim <= Row::kMostThinDim && call.pooling != Pooling::max) {
      return pool_thin<Row::kBlockBags>(call, share, thin_kernel<Row, Index>(call, share));
    }
  }
  start_prefetching<Row, Index, Pairs>(call, share);
  if constexpr (requires { Row::kLeastWideDim; }) {
    if (WideRows<Row, Index>::serves(call, share)) return WideRows<Row, Index>::pool(call, share);
  }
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
  if constexpr (Row::Format::kServesScaleFirst) {
    if (call.scale_first) return pool_with<Row, Index, F16Pairs>(call, share);
  }
  return pool_with<Row, Index, Pairs>(call, share);
}

template <class Row, class Index>
constexpr CpuEntry kEntry = {pool<Row, Index>, true, normalize};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
