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

template <class Join>
struct JoinDecoded {
  Join join;
  Vector scale;
  Vector bias;
  KERNSTAMP_INLINE Vector operator()(Vector acc, Vector code) const {
    return join(acc, Floats::add_product(bias, code, scale));
  }
};

// This makes a join for the codes of a block, from one for their values and the block's pair.
template <class Pairs, class Join>
KERNSTAMP_INLINE auto scaled(Join join, Bytes pair_at) {
  const Pair pair = Pairs::read(pair_at);
  if constexpr (Pairs::kHasBias || __is_same(Join, Max)) {
    return JoinDecoded<Join>{join, pair.scale, Pairs::spread(pair.odd_bias)};
  } else if constexpr (__is_same(Join, AddTimes)) {
    return AddTimes{join.factor * pair.scale};
  } else {
    return AddTimes{pair.scale};
  }
}

// Biases are summed apart, which takes one addition for a row and not one for each vector.
template <class Pairs, Pooling How, class Tile>
KERNSTAMP_INLINE void join_codes(Tile& tile, Bytes row, Bytes pair_at, Vector weight,
                                 Vector& odd_bias) {
  const Pair pair = Pairs::read(pair_at);
  if constexpr (How == Pooling::sum) {
    tile.add(row, AddTimes{pair.scale});
    if constexpr (Pairs::kHasBias) odd_bias += pair.odd_bias;
  } else if constexpr (How == Pooling::weighted) {
    tile.add(row, AddTimes{weight * pair.scale});
    if constexpr (Pairs::kHasBias) odd_bias = Floats::add_product(odd_bias, weight, pair.odd_bias);
  } else if (Pairs::is_finite(pair_at)) [[likely]] {
    tile.add(row, MaxDecoded<true>{pair.scale, Pairs::spread(pair.odd_bias)});
  } else {
    tile.add(row, MaxDecoded<false>{pair.scale, Pairs::spread(pair.odd_bias)});
  }
}

// In a plain sum the weight is 1. A tile of blocks scales its codes itself.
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
