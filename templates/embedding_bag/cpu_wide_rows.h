// Sums over rows of floats that have many tiles. A pass for each tile would read a few lines of
// every row at a time, and at a stride of a power of two those fall into few sets of the cache. So
// this reads four rows from end to end, and keeps the sums in memory. The bits are the same.
//
//   for each bag                    WideRows::pool
//     for each four entries         add
//       for each line of the rows, while it prefetches that line of later rows
#pragma once

#include "templates/embedding_bag/cpu_sums.h"

namespace kernstamp::embedding_bag::detail {
namespace {

template <class Row, class Index>
class WideRows {
  using Format = typename Row::Format;
  static constexpr int kAtOnce = 4;
  static constexpr std::int64_t kLineColumns = kCacheLine / Format::kUnitBytes;

 public:
  // Near the core, f32 rows need no decoding and are quicker in tiles.
  static bool serves(const Call& call, const Share& share) {
    return call.dim >= Row::kLeastWideDim && call.dim <= Row::kMostWideDim &&
           call.pooling != Pooling::max && share.pieces == nullptr &&
           (Format::kUnitBytes < 4 || call.rows * call.row_stride > Row::kNearBytes);
  }

  __attribute__((noinline)) static bool pool(const Call& call, const Share& share) {
    alignas(kCacheLine) float unfinished[Row::kMostWideDim];
    const bool direct = call.element == Element::f32 && !call.mean;
    std::uint8_t* out = share.out;
    Cursor at = share.from;
    for (; at.bag < share.to.bag; ++at.bag, out += call.out_stride) {
      const Range range{at.position, end_of(call, at)};
      if (!fits(call, range, share.to.position)) return false;
      at.position = range.end;
      float* const sums = direct ? reinterpret_cast<float*>(out) : unfinished;
      if (!WideRows(call, sums, range, share.to.position).add_all()) return false;
      if (direct) continue;
      const std::int64_t count = range.end - range.begin;
      const float divisor = call.mean ? divisor_of(share.divisors, at.bag, count) : 1;
      finish(unfinished, call.dim, divisor, call.element, out);
    }
    return at.position == share.to.position;
  }

 private:
  WideRows(const Call& call, float* sums, Range range, std::int64_t limit)
      : call_(call), sums_(sums), range_(range), limit_(limit), next_(range.begin) {}

  // The first step sets the sums, and leaves whole steps.
  KERNSTAMP_INLINE bool add_all() {
    constexpr bool (WideRows::* kFirst[])() = {&WideRows::add<0, true>, &WideRows::add<1, true>,
                                               &WideRows::add<2, true>, &WideRows::add<3, true>,
                                               &WideRows::add<4, true>};
    const std::int64_t count = range_.end - range_.begin;
    bool sound = (this->*kFirst[(count - 1) % kAtOnce + 1])();
    while (sound && next_ < range_.end) sound = add<kAtOnce, false>();
    return sound;
  }

  // This returns false if an index is out of range.
  template <int Count, bool First>
  __attribute__((noinline)) bool add() {
    constexpr int kAhead = Row::kPrefetch / 2;
    const auto* const indices = static_cast<const Index*>(call_.indices);
    const Strip<Format, NoPairs> strip(call_, 0, call_.dim);
    [[maybe_unused]] Bytes rows[kAtOnce];
    [[maybe_unused]] std::uint64_t later[kAtOnce];
    [[maybe_unused]] Vector weights[kAtOnce];
#pragma GCC unroll 4
    for (int k = 0; k < Count; ++k, ++next_) {
      const auto index = static_cast<std::uint64_t>(indices[next_]);
      if (index >= static_cast<std::uint64_t>(call_.rows)) return false;
      rows[k] = strip.codes_of(index);
      later[k] =
          strip.codes + indices[next_ + kAhead < limit_ ? next_ + kAhead : next_] * strip.stride;
      const std::int64_t place = call_.positional ? next_ - range_.begin : next_;
      weights[k] = Floats::splat(call_.pooling == Pooling::sum ? 1 : call_.weights[place]);
    }
    float* const sums = sums_;
    const auto block = [&](std::int64_t column) __attribute__((always_inline)) {
      Vector sum = First ? Vector{} : Floats::load(sums + column);
#pragma GCC unroll 4
      for (int k = 0; k < Count; ++k) {
        sum = Floats::add_product(sum, weights[k],
                                  Format::load(rows[k] + column * Format::kUnitBytes));
      }
      return sum;
    };
    const auto prefetch = [&](std::int64_t column) __attribute__((always_inline)) {
#pragma GCC unroll 4
      for (int k = 0; k < (kAhead > 0 ? Count : 0); ++k) {
        __builtin_prefetch(bytes_at(later[k] + column * Format::kUnitBytes), 0, kSecondLevel);
      }
    };

    // The last block is read first, since it overlaps the one before.
    const std::int64_t last = call_.dim - kBlock;
    const Vector tail = block(last);
    std::int64_t column = 0;
    for (; column + kLineColumns <= last; column += kLineColumns) {
      prefetch(column);
#pragma GCC unroll 8
      for (std::int64_t at = 0; at < kLineColumns; at += kBlock) {
        Floats::store(sums + column + at, block(column + at));
      }
    }
    prefetch(column);
    prefetch(last + kBlock - 1);
#pragma GCC unroll 1
    for (; column < last; column += kBlock) Floats::store(sums + column, block(column));
    Floats::store(sums + last, tail);
    return true;
  }

  const Call& call_;
  float* const sums_;
  const Range range_;
  const std::int64_t limit_;
  std::int64_t next_;
};

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
