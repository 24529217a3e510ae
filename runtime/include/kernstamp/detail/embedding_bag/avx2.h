// The part of an AVX2 embedding-bag kernel that no manifest changes: the walk over bags and their
// entries. Generated code supplies the tiles, each of which keeps some columns in registers.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/avx2_formats.h"
#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

// The ways in which a row's values join the accumulators.
struct Add {
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const { return _mm256_add_ps(acc, x); }
};

struct AddTimes {
  __m256 factor;
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const {
    return _mm256_fmadd_ps(factor, x, acc);
  }
};

struct Max {
  // maxps keeps a NaN only in its second operand.
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const {
    return _mm256_or_ps(_mm256_max_ps(x, acc), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
  }
};

struct MaxDecoded {
  __m256 scale;
  __m256 bias;
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 code) const {
    return Max{}(acc, _mm256_fmadd_ps(code, scale, bias));
  }
};

// Turns a block's accumulators into output columns. `Narrow` rows are shorter than a block.
template <bool Narrow>
struct Output {
  float* out;
  std::int64_t dim;
  __m256 bias;
  float divisor;

  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a) const {
    a = _mm256_add_ps(a, bias);
    if (divisor != 1) a = _mm256_div_ps(a, _mm256_set1_ps(divisor));
    if constexpr (!Narrow) {
      _mm256_storeu_ps(out + column, a);
    } else if (column < dim) {
      _mm256_maskstore_ps(out + column, first_lanes(dim - column), a);
    }
  }

  // Two fields to a byte: the columns go a0 b0 a1 b1 ...
  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a, __m256 b) const {
    zip(a, b);
    store(column, a);
    store(column + 8, b);
  }

  KERNSTAMP_INLINE void store(std::int64_t column, __m256 a, __m256 b, __m256 c, __m256 d) const {
    zip(a, c);
    zip(b, d);
    store(column, a, b);
    store(column + 16, c, d);
  }

  static KERNSTAMP_INLINE void zip(__m256& a, __m256& b) {
    const __m256 low = _mm256_unpacklo_ps(a, b);
    const __m256 high = _mm256_unpackhi_ps(a, b);
    a = _mm256_permute2f128_ps(low, high, 0x20);
    b = _mm256_permute2f128_ps(low, high, 0x31);
  }
};

// A prefetch never faults, so its address is a plain number made from an index not yet checked.
KERNSTAMP_INLINE void prefetch_line(std::uint64_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

template <class Format, class Index, Pooling How, int Prefetch>
struct Bag {
  const Call& call;
  Range range;
  float* out;

  // Pools the tile that starts at `unit` of every row. False if an index is out of range.
  template <class Tile>
  KERNSTAMP_INLINE bool pool(Tile tile, std::int64_t unit) const {
    const auto* indices = static_cast<const Index*>(call.indices);
    // A table of no rows may be null, and is never read.
    const Bytes table = call.rows == 0 ? nullptr : call.table + unit * Format::kUnitBytes;
    const std::int64_t first_weight = call.positional ? range.begin : 0;
    std::int64_t count = range.end - range.begin;
    __m256 odd_bias = _mm256_setzero_ps();  // summed apart: one addition a row, not one a vector
    tile.reset(_mm256_set1_ps(How == Pooling::max ? -__builtin_inff() : 0.0F));

    for (std::int64_t p = range.begin; p < range.end;) {
      // Only the last few entries of a call have nothing to look ahead to.
      const std::int64_t ahead = p + Prefetch < call.index_count ? Prefetch : 0;
      const std::int64_t stop =
          range.end + ahead < call.index_count ? range.end : call.index_count - ahead;
      for (; p < stop; ++p) {
        if constexpr (Prefetch > 0) prefetch(tile, table, indices[p + ahead]);
        const std::int64_t index = indices[p];
        if (!is_row(call, index)) [[unlikely]] {
          return false;
        }
        if (index == call.padding) [[unlikely]] {
          --count;
          continue;
        }
        const __m256 weight = How == Pooling::weighted
                                  ? _mm256_set1_ps(call.weights[p - first_weight])
                                  : _mm256_setzero_ps();
        add_row(tile, table, index, weight, odd_bias);
      }
    }

    if (How == Pooling::max && count == 0) tile.reset(_mm256_setzero_ps());
    // Adding -0 changes no value, and the compiler drops it.
    const bool has_bias = Format::kScaled && How != Pooling::max;
    tile.store(Output<Tile::kNarrow>{
        out + unit * Format::kUnitColumns, call.dim,
        has_bias ? _mm256_movehdup_ps(odd_bias) : _mm256_set1_ps(-0.0F),
        How != Pooling::max && call.mean && count > 0 ? static_cast<float>(count) : 1.0F});
    return true;
  }

  template <class Tile>
  KERNSTAMP_INLINE void add_row(Tile& tile, Bytes table, std::int64_t index, __m256 weight,
                                __m256& odd_bias) const {
    const Bytes row = table + index * call.row_stride;
    if constexpr (Format::kScaled) {
      const Pair pair = Format::pair(call.pairs + index * pair_stride());
      if constexpr (How == Pooling::sum) {
        tile.add(row, AddTimes{pair.scale});
        odd_bias = _mm256_add_ps(odd_bias, pair.odd_bias);
      } else if constexpr (How == Pooling::weighted) {
        tile.add(row, AddTimes{_mm256_mul_ps(weight, pair.scale)});
        odd_bias = _mm256_fmadd_ps(weight, pair.odd_bias, odd_bias);
      } else {
        tile.add(row, MaxDecoded{pair.scale, _mm256_movehdup_ps(pair.odd_bias)});
      }
    } else if constexpr (How == Pooling::sum) {
      tile.add(row, Add{});
    } else if constexpr (How == Pooling::weighted) {
      tile.add(row, AddTimes{weight});
    } else {
      tile.add(row, Max{});
    }
  }

  template <class Tile>
  KERNSTAMP_INLINE void prefetch(const Tile& tile, Bytes table, std::int64_t index) const {
    const auto address = [index](Bytes base, std::int64_t stride) {
      return reinterpret_cast<std::uint64_t>(base) +
             static_cast<std::uint64_t>(index) * static_cast<std::uint64_t>(stride);
    };
    tile.prefetch(address(table, call.row_stride));
    if constexpr (Format::kScaled) {
      // The pair's last byte, which in a fused row is also the row's.
      prefetch_line(address(call.pairs, pair_stride()) + (Format::kUnitColumns == 1 ? 7 : 3));
    }
  }

  // Spelled out, so that the compiler sees that a fused row needs one multiplication.
  [[nodiscard]] KERNSTAMP_INLINE std::int64_t pair_stride() const {
    return Format::kFused ? call.row_stride : 2 * sizeof(float);
  }
};

template <class Row, class Index, Pooling How>
bool pool_bags(const Call& shared) {
  const Call call = shared;  // a copy that the stores to `out` cannot alias
  Range range{0, 0};
  for (std::int64_t bag = 0; bag < call.bags; ++bag) {
    range = range_of(call, bag, range.end);
    if (!is_sound(call, bag, range)) return false;
    using Entries = Bag<typename Row::Format, Index, How, Row::kPrefetch>;
    if (!Row::pool(Entries{call, range, call.out + bag * call.dim})) return false;
  }
  return true;
}

template <class Row, class Index>
bool pool(const Call& call) {
  if (call.pooling == Pooling::sum) return pool_bags<Row, Index, Pooling::sum>(call);
  if (call.pooling == Pooling::weighted) return pool_bags<Row, Index, Pooling::weighted>(call);
  return pool_bags<Row, Index, Pooling::max>(call);
}

template <class Row, class Index>
constexpr CpuEntry kEntry = {pool<Row, Index>};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
