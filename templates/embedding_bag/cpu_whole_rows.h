// The walk over bags for a kernel that knows its dim, holds a whole row in registers, and finds the
// table in the cache. There a short bag takes only a few cycles, so whatever a call decides is
// decided once for a block of bags.
//
//   for each block of bags          pool_blocks: the kind of bounds, and the output's type
//     for each bag                  WholeRows::pool
//       for each entry              Sums::add_cached
#pragma once

#include "templates/embedding_bag/cpu_sums.h"

namespace kernstamp::embedding_bag::detail {
namespace {

// The sums of these bags become rows of floats at `out`. The ends are not yet checked.
struct BagBlock {
  const std::int64_t* ends;
  std::int64_t bags;
  std::int64_t limit;  // no bag may end past it
  std::uint8_t* out;
  std::int64_t out_stride;
  const float* divisors;  // as in a Share, from the first of these bags
};

template <class Row, class Index, Pooling How, class Pairs>
class WholeRows {
  using Tile = typename Row::WholeTile;
  static constexpr std::int64_t kColumns = Tile::kUnits * Row::Format::kUnitColumns;

 public:
  // This returns where the last bag ends, or -1 if there is a fault.
  __attribute__((noinline)) static std::int64_t pool(const Call& call, const BagBlock& block,
                                                     std::int64_t position) {
    WholeRows walk(call, block, position);
    const bool sound =
        How == Pooling::sum && !call.mean
            ? walk.pool_run<1>() && walk.pool_run<2>() && walk.pool_rest(block, false)
            : walk.pool_rest(block, call.mean);
    return sound ? walk.position_ : -1;
  }

 private:
  KERNSTAMP_INLINE WholeRows(const Call& call, const BagBlock& block, std::int64_t position)
      : call_(call),
        sums_(call, 0, 0),
        end_(block.ends),
        last_(block.ends + block.bags),
        limit_(block.limit),
        position_(position),
        out_(block.out),
        out_stride_(block.out_stride) {}

  // This pools bags while each has kLength entries. It has no inner loop, so the core runs several
  // bags ahead.
  template <int kLength>
  KERNSTAMP_INLINE bool pool_run() {
    while (end_ != last_ && position_ + kLength <= limit_ && *end_ == position_ + kLength) {
      sums_.reset();
#pragma GCC unroll 2
      for (int entry = 0; entry < kLength; ++entry) {
        if (!sums_.add_entry(position_ + entry)) return false;
      }
      sums_.store(next_row(), false);
      position_ += kLength;
      ++end_;
    }
    return true;
  }

  KERNSTAMP_INLINE bool pool_rest(const BagBlock& block, bool mean) {
    for (; end_ != last_; ++end_) {
      const Range range{position_, *end_};
      if (range.end < range.begin || range.end > limit_) [[unlikely]] {
        return false;
      }
      if (How == Pooling::weighted && call_.positional) {
        if (!fits(call_, range, limit_)) return false;
        sums_.first_weight = range.begin;
      }
      sums_.reset();
      if (!sums_.add_cached(range, limit_)) return false;
      const std::int64_t count = range.end - range.begin;
      const float divisor = mean ? divisor_of(block.divisors, end_ - block.ends, count) : 1;
      if (How == Pooling::max || !mean || divisor == 1) [[likely]] {
        sums_.store(next_row(), count == 0);
      } else if (divisor != 0) {
        sums_.store(next_row(), false, true, divisor);
      } else {
        __builtin_memset(next_row(), 0, kColumns * 4);
      }
      position_ = range.end;
    }
    return true;
  }

  KERNSTAMP_INLINE float* next_row() {
    if (out_stride_ > kColumns * 4) [[unlikely]] {
      prefetch_output<Row, kColumns>(out_, out_stride_, call_.deep_second_level);
    }
    auto* const row = reinterpret_cast<float*>(out_);
    out_ += out_stride_;
    return row;
  }

  // These are copies, since a store of sums may alias anything in memory.
  const Call& call_;
  Sums<Row, Index, How, Pairs, Tile> sums_;
  const std::int64_t* end_;
  const std::int64_t* const last_;
  const std::int64_t limit_;
  std::int64_t position_;
  std::uint8_t* out_;
  const std::int64_t out_stride_;
};

// This gives the ends of the next bags: the caller's own 64-bit offsets, or else `room`.
KERNSTAMP_INLINE const std::int64_t* ends_of(const Call& call, Cursor at, std::int64_t bags,
                                             std::int64_t* __restrict room) {
  if (!call.lengths && call.wide_bounds && !(call.open_end && at.bag + bags == call.bags)) {
    return static_cast<const std::int64_t*>(call.bounds) + at.bag + 1;
  }
  std::int64_t i = 0;
  if (!call.lengths && !call.wide_bounds) {  // All but the last are there, and widen in vectors.
    for (; i < bags - 1; ++i) room[i] = static_cast<const std::int32_t*>(call.bounds)[++at.bag];
  }
  for (; i < bags; ++i, ++at.bag) room[i] = at.position = end_of(call, at);
  return room;
}

// Output of 16 bits is pooled on the stack, and rounded from there.
template <class Row>
__attribute__((noinline)) bool pool_blocks(const Call& call, const Share& share,
                                           std::int64_t (*pool)(const Call& call,
                                                                const BagBlock& block,
                                                                std::int64_t position)) {
  constexpr std::int64_t kColumns = Row::WholeTile::kUnits * Row::Format::kUnitColumns;
  constexpr std::int64_t kFitting = Row::kUnfinishedBytes / (kColumns * 4);
  constexpr std::int64_t kUnfinishedBags = kFitting < Row::kBlockBags ? kFitting : Row::kBlockBags;
  static_assert(kUnfinishedBags > 0);
  std::int64_t room[Row::kBlockBags];
  alignas(Vector) float unfinished[kUnfinishedBags * kColumns + kBlock];
  const bool direct = call.element == Element::f32;
  const std::int64_t most = direct ? Row::kBlockBags : kUnfinishedBags;

  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    const std::int64_t bags = most < share.to.bag - at.bag ? most : share.to.bag - at.bag;
    std::uint8_t* const out = share.out + (at.bag - share.from.bag) * call.out_stride;
    BagBlock block{ends_of(call, at, bags, room),
                   bags,
                   share.to.position,
                   out,
                   call.out_stride,
                   share.divisors != nullptr ? share.divisors + at.bag : nullptr};
    if (!direct) {
      block.out = reinterpret_cast<std::uint8_t*>(unfinished);
      block.out_stride = kColumns * 4;
      if constexpr (kColumns < kBlock) Floats::store(unfinished + bags * kColumns, Vector{});
    }
    const std::int64_t end = pool(call, block, at.position);
    if (end < 0) return false;
    if (!direct) round_rows(call, unfinished, bags, out);
    at = {at.bag + bags, end};
  }
  return at.position == share.to.position;
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
