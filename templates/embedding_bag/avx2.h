// The part of an AVX2 embedding-bag kernel that no manifest changes: the walk over bags and their
// entries. Generated code supplies the tiles, each of which keeps some columns in registers.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "templates/embedding_bag/avx2_formats.h"
#include "templates/embedding_bag/avx2_joins.h"
#include "templates/embedding_bag/avx2_output.h"
#include "templates/embedding_bag/avx2_strip.h"

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// A larger table is taken to lie far from the core.
constexpr std::int64_t kCachedBytes = std::int64_t{2} << 20;
// Up to this, a table is near enough that prefetching to the first level is best on every CPU.
constexpr std::int64_t kNearBytes = std::int64_t{5} << 20;
// The page tables of more memory than this, in small pages, are far past the second-level cache.
constexpr std::int64_t kQuickWalkBytes = std::int64_t{1} << 30;
constexpr std::int64_t kBurst = 8;
constexpr std::int64_t kLongBytes = 5 * kCacheLine;

KERNSTAMP_INLINE bool is_cached(const Call& call) {
  return static_cast<std::uint64_t>(call.rows) * call.row_stride <= kCachedBytes;
}

// Whether rows are prefetched whole to the second-level cache alone, and from twice as far.
KERNSTAMP_INLINE bool is_deep(const Call& call) {
  return static_cast<std::uint64_t>(call.rows) * call.row_stride > kNearBytes &&
         has_deep_second_level();
}

// Rows with gaps between them defeat the hardware's own prefetching.
template <std::int64_t Columns>
KERNSTAMP_INLINE void prefetch_output(const std::uint8_t* row, std::uint64_t stride, bool deep) {
  const std::uint64_t later = reinterpret_cast<std::uint64_t>(row) + 2 * stride;
  if (Columns * 4 > kLongBytes && deep) {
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

// What a tile has summed of one bag so far.
template <class Format, class Index, Pooling How, class Pairs, class Tile, int Prefetch>
struct Sums {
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
  __m256 weight = _mm256_set1_ps(1);
  __m256 odd_bias = _mm256_setzero_ps();

  KERNSTAMP_INLINE void reset(float start) {
    tile.reset(_mm256_set1_ps(start));
    odd_bias = _mm256_setzero_ps();
    if constexpr (How == Pooling::sum && kAddsByFma<Format, Tile>) {
      weight = _mm256_set1_ps(1);
      __asm__("" : "+x"(weight));  // or the compiler would turn the FMA back into an addition
    }
  }

  // False if the index is out of range.
  KERNSTAMP_INLINE bool add_entry(std::int64_t p) {
    const auto index = static_cast<std::uint64_t>(indices[p]);
    if (index >= rows) [[unlikely]] {
      return false;
    }
    if constexpr (How == Pooling::weighted) weight = _mm256_set1_ps(weights[p - first_weight]);
    if constexpr (Pairs::kBytes > 0) {
      join_codes<Pairs, How>(tile, strip.codes_of(index), strip.pair_of(index), weight, odd_bias);
    } else {
      join_floats<Format, How>(tile, strip.codes_of(index), weight);
    }
    return true;
  }

  // Both loops look ahead past the end of the bag, but not to `limit`.
  KERNSTAMP_INLINE bool add_cached(Range range, std::int64_t limit) {
    const Index* ahead = indices + (range.end + Prefetch <= limit ? Prefetch : 0);
    for (std::int64_t p = range.begin; p < range.end; ++p) {
      // Several short rows are in flight at once without help.
      if constexpr (Prefetch > 0 && Tile::kAccumulators > 4) {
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
      strip.announce(indices[p + 2 * Prefetch]);
    } else if ((p & (kBurst - 1)) == 0) {
#pragma GCC unroll 8
      for (std::int64_t q = 0; q < kBurst; ++q) strip.announce(indices[p + q + 2 * Prefetch]);
    }
  }

  // Long rows, and those of several whole lines, keep the first level busy as it is, and more
  // prefetches only slow them. After the first lines of a long one, the hardware fetches the rest.
  KERNSTAMP_INLINE bool add_distant(Range range, std::int64_t limit) {
    constexpr bool kLong = kBytes > kLongBytes;
    const bool busy = kLong || deep || (Pairs::kBytes == 0 && strip.is_whole_lines());
    const std::int64_t announcing =
        Prefetch == 0 || busy || strip.stride > kLongBytes ? 0 : limit - 2 * Prefetch - kBurst;
    const std::int64_t ahead = deep ? 2 * Prefetch : Prefetch;
    for (std::int64_t p = range.begin; p < range.end; ++p) {
      if (p < announcing) announce(p);
      if (Prefetch > 0 && p < limit - ahead) [[likely]] {
        const std::uint64_t index = indices[p + ahead];
        if (deep) {
          strip.template prefetch_first<kBytes, kSecondLevel>(index);
          strip.template prefetch_last<Tile::kWholeRow, kSecondLevel>(index);
        } else {
          strip.template prefetch_first<(kLong ? 3 * kCacheLine : kBytes)>(index);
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
    volatile __m256 kept[Tile::kAccumulators + 2];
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

// Some bags of a share, which each tile of the row pools in turn.
template <class Row, class Index, Pooling How, class Pairs>
struct BagRange {
  using Format = typename Row::Format;
  static constexpr bool kPlainSum = How == Pooling::sum;

  const Call& call;
  const Share& share;
  Cursor from;
  std::int64_t end_bag;
  std::int64_t end_position = 0;  // set by pool()

  // Pools the tile that starts at `unit` of every row. `length` is its units, if they are not
  // fixed. False if there is a fault.
  template <class Tile>
  __attribute__((noinline)) bool pool(std::int64_t length, std::int64_t unit) {
    const std::int64_t units = Tile{length}.units();
    const std::int64_t columns = units * Format::kUnitColumns;
    Sums<Format, Index, How, Pairs, Tile, Row::kPrefetch> sums{
        {call, unit, units},
        static_cast<const Index*>(call.indices),
        static_cast<std::uint64_t>(call.rows),
        call.small_page_bytes > kQuickWalkBytes,
        is_deep(call),
        {length},
        call.weights};
    std::uint8_t* out = share.out + (from.bag - share.from.bag) * call.out_stride +
                        unit * Format::kUnitColumns * (call.element == Element::f32 ? 4 : 2);
    const bool direct = call.element == Element::f32 && !call.mean;
    // A loop of its own pays for its build time only where a row takes few instructions.
    const bool cached =
        (How == Pooling::sum || (Tile::kWholeRow && Tile::kAccumulators <= 8)) && is_cached(call);
    const bool deep_output = has_deep_second_level();
    alignas(__m256) float unfinished[(Tile::kUnits + 7) * Format::kUnitColumns];
    if constexpr (Tile::kNarrow) _mm256_store_ps(unfinished, _mm256_setzero_ps());

    Cursor at = from;
    for (; at.bag < end_bag; ++at.bag, out += call.out_stride) {
      Range range{at.position, end_of(call, at)};
      std::int64_t limit = share.to.position;
      if (!fits(call, range, limit)) return false;
      at.position = range.end;
      std::int64_t count = range.end - range.begin;
      sums.reset(How == Pooling::max ? -__builtin_inff() : 0.0F);
      prefetch_output<Tile::kUnits * Format::kUnitColumns>(out, call.out_stride, deep_output);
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
                                 has_bias ? Pairs::spread(sums.odd_bias) : _mm256_set1_ps(-0.0F)});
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

// Prefetches the entries of a share that no earlier one looks ahead to.
template <class Row, class Index, class Pairs>
KERNSTAMP_INLINE void start_prefetching(const Call& call, const Share& share) {
  constexpr std::int64_t kMostUnits = 1024 / Row::Format::kUnitBytes;
  const std::int64_t units = call.dim / Row::Format::kUnitColumns;
  const Strip<typename Row::Format, Pairs> strip(call, 0, units < kMostUnits ? units : kMostUnits);
  const bool deep = is_deep(call);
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
bool pool_turns(const Call& call, const Share& share) {
  // The bags that each tile of a wide row pools before the next tile has its turn.
  const std::int64_t in_turn = is_cached(call) ? 32 : 8;
  const std::int64_t bags =
      call.dim <= Row::tile_columns(How == Pooling::sum) ? share.to.bag : in_turn;
  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    const std::int64_t end_bag = bags < share.to.bag - at.bag ? at.bag + bags : share.to.bag;
    BagRange<Row, Index, How, Pairs> bags{call, share, at, end_bag};
    if (!Row::pool(bags)) return false;
    at = {end_bag, bags.end_position};
  }
  return at.position == share.to.position;
}

template <class Row, class Index, class Pairs>
bool pool_with(const Call& call, const Share& share) {
  start_prefetching<Row, Index, Pairs>(call, share);
  if (call.pooling == Pooling::sum) return pool_turns<Row, Index, Pooling::sum, Pairs>(call, share);
  if (call.pooling == Pooling::max) return pool_turns<Row, Index, Pooling::max, Pairs>(call, share);
  return pool_turns<Row, Index, Pooling::weighted, Pairs>(call, share);
}

template <class Row, class Index>
bool pool(const Call& call, const Share& share, std::int64_t& /*skipped*/) {
  using Pairs = typename Row::Format::Pairs;
  // Only at 8 bits does a scale-first row have a pair of another width.
  if constexpr (Row::Format::kFused && Pairs::kBytes != HalfPairs::kBytes) {
    if (call.scale_first) return pool_with<Row, Index, HalfPairs>(call, share);
  }
  return pool_with<Row, Index, Pairs>(call, share);
}

template <class Row, class Index>
constexpr CpuEntry kEntry = {pool<Row, Index>, true};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
