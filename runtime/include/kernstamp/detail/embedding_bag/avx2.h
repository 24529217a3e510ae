// The part of an AVX2 embedding-bag kernel that no manifest changes: the walk over bags and their
// entries. Generated code supplies the tiles, each of which keeps some columns in registers.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/avx2_formats.h"
#include "kernstamp/detail/embedding_bag/avx2_joins.h"
#include "kernstamp/detail/embedding_bag/avx2_output.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

constexpr std::int64_t kCacheLine = 64;
// A larger table is taken to lie in main memory.
constexpr std::int64_t kCachedBytes = std::int64_t{4} << 20;
// The bags that each tile of a wide row pools before the next tile has its turn.
constexpr std::int64_t kBagsInTurn = 8;

// A prefetch never faults, so its address is a plain number made from an index not yet checked.
template <int Locality = 3>
KERNSTAMP_INLINE void prefetch_line(std::uint64_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Locality);
}

// One tile's part of every row.
template <class Row, class Pairs, class Tile>
struct Strip {
  static constexpr bool kScaled = Pairs::kBytes > 0;
  static constexpr bool kFused = Row::Format::kFused;
  static constexpr std::int64_t kFusedBytes = kFused ? Pairs::kBytes : 0;

  KERNSTAMP_INLINE Strip(const CpuCall& call, const Tile& tile, std::int64_t unit)
      : stride(call.row_stride),
        codes(reinterpret_cast<std::uint64_t>(call.table) + unit * Row::Format::kUnitBytes),
        pairs(reinterpret_cast<std::uint64_t>(call.pairs)),
        first(kFused && call.scale_first ? codes - kFusedBytes : codes),
        last(first + tile.units() * Row::Format::kUnitBytes + kFusedBytes - 1) {}

  [[nodiscard]] KERNSTAMP_INLINE std::uint64_t offset(std::int64_t index) const {
    return static_cast<std::uint64_t>(index) * stride;
  }
  [[nodiscard]] KERNSTAMP_INLINE std::uint64_t pair_of(std::int64_t index) const {
    return pairs + (kFused ? offset(index) : static_cast<std::uint64_t>(index) * Pairs::kBytes);
  }

  // Every line that the tile reads, wherever the row begins.
  KERNSTAMP_INLINE void prefetch(std::int64_t index) const {
#pragma GCC unroll 16
    for (std::int64_t at = 0; at < Tile::kUnits * Row::Format::kUnitBytes + kFusedBytes;
         at += kCacheLine) {
      prefetch_line(first + offset(index) + at);
    }
    prefetch_line(last + offset(index));
    if constexpr (kScaled && !(kFused && Tile::kWholeRow)) prefetch_line(pair_of(index));
  }

  // The first line alone, and only to the second-level cache. That starts the page walk early, and
  // holds none of the first level's few places for misses.
  KERNSTAMP_INLINE void announce(std::int64_t index) const {
    prefetch_line<1>(first + offset(index));
  }

  static KERNSTAMP_INLINE Bytes bytes_at(std::uint64_t address) {
    return reinterpret_cast<Bytes>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  // Addresses are numbers, since a table of no rows may be null.
  std::uint64_t stride;
  std::uint64_t codes;
  std::uint64_t pairs;
  std::uint64_t first;  // the bytes to prefetch
  std::uint64_t last;
};

// Some bags of a share, which each tile of the row pools in turn.
template <class Row, class Index, Pooling How, class Pairs>
struct Turn {
  using Format = typename Row::Format;
  static constexpr std::int64_t kNear = Row::kPrefetch;
  static constexpr std::int64_t kFar = 2 * kNear;

  const CpuCall& call;
  const Share& share;
  Cut from;
  std::int64_t end_bag;
  std::int64_t end_position = 0;  // set by pool()

  // Pools the tile that starts at `unit` of every row. `length` is its units, if they are not
  // fixed. False if there is a fault.
  template <class Tile>
  __attribute__((noinline)) bool pool(std::int64_t length, std::int64_t unit) {
    Tile tile{length};
    const Strip<Row, Pairs, Tile> strip(call, tile, unit);
    const std::int64_t element_bytes = call.element == Element::f32 ? 4 : 2;
    std::uint8_t* out = share.out + (from.bag - share.from.bag) * call.out_stride +
                        unit * Format::kUnitColumns * element_bytes;
    const bool direct = call.element == Element::f32 && !call.mean;
    const std::int64_t columns = tile.units() * Format::kUnitColumns;
    alignas(__m256) float sums[(Tile::kUnits + 7) * Format::kUnitColumns];
    if constexpr (Tile::kNarrow) _mm256_store_ps(sums, _mm256_setzero_ps());
    if (from.bag == share.from.bag) start_prefetching(strip, from.position, share.to.position);

    Cut at = from;
    for (; at.bag < end_bag; ++at.bag, out += call.out_stride) {
      Range range{at.position, end_of(call, at)};
      if (!fits(call, range, share.to.position)) return false;
      at.position = range.end;
      std::int64_t limit = share.to.position;
      std::int64_t count = 0;
      __m256 odd_bias = _mm256_setzero_ps();
      tile.reset(_mm256_set1_ps(How == Pooling::max ? -__builtin_inff() : 0.0F));
      for (bool first = true;; first = false) {
        if (!add(tile, strip, range, limit, odd_bias)) return false;
        count += range.end - range.begin;
        if (share.pieces == nullptr) [[likely]] {
          break;
        }
        range.end = limit = next_piece(tile, odd_bias, first);
        if (limit < 0) break;
        start_prefetching(strip, 0, limit);
      }

      if (How == Pooling::max && count == 0) tile.reset(_mm256_setzero_ps());
      // Adding -0 changes no value, and the compiler drops it.
      const bool has_bias = Pairs::kBytes > 0 && How != Pooling::max;
      tile.store(
          Columns<Tile::kNarrow>{direct ? reinterpret_cast<float*>(out) : sums, columns,
                                 has_bias ? Pairs::spread(odd_bias) : _mm256_set1_ps(-0.0F)});
      if (!direct) finish(sums, columns, divisor(at.bag, count), call.element, out);
    }
    end_position = at.position;
    return true;
  }

  // The sums are put away by hand. Were they live across the call, the compiler would keep them in
  // memory for short bags too.
  template <class Tile>
  KERNSTAMP_INLINE std::int64_t next_piece(Tile& tile, __m256& odd_bias, bool first) const {
    volatile __m256 kept[Tile::kAccumulators + 1];
    tile.save(kept);
    kept[Tile::kAccumulators] = odd_bias;
    const std::int64_t length = share.pieces->next(*share.pieces, first);
    tile.restore(kept);
    odd_bias = kept[Tile::kAccumulators];
    return length;
  }

  [[nodiscard]] KERNSTAMP_INLINE float divisor(std::int64_t bag, std::int64_t count) const {
    if (How == Pooling::max || !call.mean) return 1;
    return share.divisors != nullptr ? share.divisors[bag] : static_cast<float>(count);
  }

  // The entries that no earlier one looks ahead to.
  template <class Rows>
  KERNSTAMP_INLINE void start_prefetching(const Rows& strip, std::int64_t position,
                                          std::int64_t limit) const {
    if (position + kNear < limit) limit = position + kNear;
#pragma GCC unroll 1
    for (; position < limit; ++position) {
      strip.prefetch(static_cast<const Index*>(call.indices)[position]);
    }
  }

  // Looks ahead past the end of the bag, as far as `limit`.
  template <class Tile, class Rows>
  KERNSTAMP_INLINE bool add(Tile& tile, const Rows& strip, Range range, std::int64_t limit,
                            __m256& odd_bias) const {
    const auto* indices = static_cast<const Index*>(call.indices);
    const auto rows = static_cast<std::uint64_t>(call.rows);
    const bool distant = call.rows * call.row_stride > kCachedBytes;
    const std::int64_t first_weight = call.positional ? range.begin : 0;
    const float* weights = call.weights;
    __m256 weight = _mm256_set1_ps(1);
    if constexpr (How == Pooling::sum && Format::kAddsByFma) __asm__("" : "+x"(weight));

    for (std::int64_t p = range.begin; p < range.end;) {
      // Only the last few entries of a share have nothing to look ahead to.
      const std::int64_t near = p + kNear < limit ? kNear : 0;
      const bool far = kNear > 0 && distant && p + kFar < limit;
      const std::int64_t reach = limit - (far ? kFar : near);
      const std::int64_t stop = range.end < reach ? range.end : reach;
      const Index* ahead = indices + near;
      do {
        if (far) strip.announce(indices[p + kFar]);
        if constexpr (kNear > 0) strip.prefetch(ahead[p]);
        const std::int64_t index = indices[p];
        if (static_cast<std::uint64_t>(index) >= rows) [[unlikely]] {
          return false;
        }
        if constexpr (How == Pooling::weighted) weight = _mm256_set1_ps(weights[p - first_weight]);
        const Bytes row = Rows::bytes_at(strip.codes + strip.offset(index));
        if constexpr (Rows::kScaled) {
          join_codes<Pairs, How>(tile, row, Rows::bytes_at(strip.pair_of(index)), weight, odd_bias);
        } else {
          join_floats<Format, How>(tile, row, weight);
        }
      } while (++p < stop);
    }
    return true;
  }
};

template <class Row, class Index, Pooling How, class Pairs>
bool pool_turns(const CpuCall& call, const Share& share) {
  const std::int64_t bags = Row::is_one_tile(call.dim) ? share.to.bag : kBagsInTurn;
  Cut at = share.from;
  while (at.bag < share.to.bag) {
    const std::int64_t end_bag = bags < share.to.bag - at.bag ? at.bag + bags : share.to.bag;
    Turn<Row, Index, How, Pairs> turn{call, share, at, end_bag};
    if (!Row::pool(turn)) return false;
    at = {end_bag, turn.end_position};
  }
  return at.position == share.to.position;
}

template <class Row, class Index, class Pairs>
bool pool_with(const CpuCall& call, const Share& share) {
  if (call.pooling == Pooling::sum) return pool_turns<Row, Index, Pooling::sum, Pairs>(call, share);
  if (call.pooling == Pooling::max) return pool_turns<Row, Index, Pooling::max, Pairs>(call, share);
  return pool_turns<Row, Index, Pooling::weighted, Pairs>(call, share);
}

template <class Row, class Index>
bool pool(const CpuCall& call, const Share& share, std::int64_t& /*skipped*/) {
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
