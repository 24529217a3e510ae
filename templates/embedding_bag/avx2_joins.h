// The ways in which a row's values join a tile's accumulators.
#pragma once

#include "kernstamp/detail/embedding_bag/call.h"
#include "templates/embedding_bag/avx2_formats.h"

namespace kernstamp::embedding_bag::detail {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

struct Add {
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const { return _mm256_add_ps(acc, x); }
};

struct AddTimes {
  __m256 factor;
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const {
    return _mm256_fmadd_ps(factor, x, acc);
  }
};

// maxps keeps a NaN only in its second operand, so one in `x` must be marked apart.
struct Max {
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 x) const {
    return _mm256_or_ps(_mm256_max_ps(x, acc), _mm256_cmp_ps(x, x, _CMP_UNORD_Q));
  }
};

// With a finite scale and bias, no code decodes to NaN.
template <bool Finite>
struct MaxDecoded {
  __m256 scale;
  __m256 bias;
  KERNSTAMP_INLINE __m256 operator()(__m256 acc, __m256 code) const {
    const __m256 x = _mm256_fmadd_ps(code, scale, bias);
    return Finite ? _mm256_max_ps(x, acc) : Max{}(acc, x);
  }
};

// Biases go to `odd_bias`: one addition a row, not one a vector.
template <class Pairs, Pooling How, class Tile>
KERNSTAMP_INLINE void join_codes(Tile& tile, Bytes row, Bytes pair_at, __m256 weight,
                                 __m256& odd_bias) {
  const Pair pair = Pairs::read(pair_at);
  if constexpr (How == Pooling::sum) {
    tile.add(row, AddTimes{pair.scale});
    odd_bias = _mm256_add_ps(odd_bias, pair.odd_bias);
  } else if constexpr (How == Pooling::weighted) {
    tile.add(row, AddTimes{_mm256_mul_ps(weight, pair.scale)});
    odd_bias = _mm256_fmadd_ps(weight, pair.odd_bias, odd_bias);
  } else if (Pairs::is_finite(pair_at)) [[likely]] {
    tile.add(row, MaxDecoded<true>{pair.scale, Pairs::spread(pair.odd_bias)});
  } else {
    tile.add(row, MaxDecoded<false>{pair.scale, Pairs::spread(pair.odd_bias)});
  }
}

// The factor takes a register, which a full tile cannot spare.
template <class Format, class Tile>
constexpr bool kAddsByFma = Format::kAddsByFma && Tile::kAccumulators <= 14;

// In a plain sum the weight is 1.
template <class Format, Pooling How, class Tile>
KERNSTAMP_INLINE void join_floats(Tile& tile, Bytes row, __m256 weight) {
  if constexpr (How == Pooling::max) {
    tile.add(row, Max{});
  } else if constexpr (How == Pooling::weighted || kAddsByFma<Format, Tile>) {
    tile.add(row, AddTimes{weight});
  } else {
    tile.add(row, Add{});
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
