// The ways in which a row's values join a tile's accumulators.
#pragma once

#include "kernstamp/detail/embedding_bag/call.h"
#include "templates/embedding_bag/cpu_decode.h"

namespace kernstamp::embedding_bag::detail {
namespace {

struct Add {
  KERNSTAMP_INLINE Vector operator()(Vector acc, Vector x) const { return acc + x; }
};

struct AddTimes {
  Vector factor;
  KERNSTAMP_INLINE Vector operator()(Vector acc, Vector x) const {
    return Floats::add_product(acc, factor, x);
  }
};

struct Max {
  KERNSTAMP_INLINE Vector operator()(Vector acc, Vector x) const {
    return Floats::max_or_nan(x, acc);
  }
};

// With a finite scale and bias, no code decodes to NaN.
template <bool Finite>
struct MaxDecoded {
  Vector scale;
  Vector bias;
  KERNSTAMP_INLINE Vector operator()(Vector acc, Vector code) const {
    const Vector x = Floats::add_product(bias, code, scale);
    return Finite ? Floats::max(x, acc) : Max{}(acc, x);
  }
};

// Biases are summed apart, which takes one addition for a row and not one for each vector.
template <class Pairs, Pooling How, class Tile>
KERNSTAMP_INLINE void join_codes(Tile& tile, Bytes row, Bytes pair_at, Vector weight,
                                 Vector& odd_bias) {
  const Pair pair = Pairs::read(pair_at);
  if constexpr (How == Pooling::sum) {
    tile.add(row, AddTimes{pair.scale});
    odd_bias += pair.odd_bias;
  } else if constexpr (How == Pooling::weighted) {
    tile.add(row, AddTimes{weight * pair.scale});
    odd_bias = Floats::add_product(odd_bias, weight, pair.odd_bias);
  } else if (Pairs::is_finite(pair_at)) [[likely]] {
    tile.add(row, MaxDecoded<true>{pair.scale, Pairs::spread(pair.odd_bias)});
  } else {
    tile.add(row, MaxDecoded<false>{pair.scale, Pairs::spread(pair.odd_bias)});
  }
}

// In a plain sum the weight is 1.
template <Pooling How, class Tile>
KERNSTAMP_INLINE void join_floats(Tile& tile, Bytes row, Vector weight) {
  if constexpr (How == Pooling::max) {
    tile.add(row, Max{});
  } else if constexpr (How == Pooling::weighted || Tile::kAddsByFma) {
    tile.add(row, AddTimes{weight});
  } else {
    tile.add(row, Add{});
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
