// Sums over f32 rows of up to four columns, as in a product of a sparse matrix and a few vectors. A
// row is one load and one addition, so a tile would wait for that addition's latency. Here even and
// odd entries have a sum each.
//
//   for each block of bags          pool_thin: the kind of bounds, means, and the output's type
//     for each bag                  ThinRows::pool
//       for each pair of entries
#pragma once

#include "templates/embedding_bag/cpu_whole_rows.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using Quad = float __attribute__((vector_size(16)));
using QuadBits = std::int32_t __attribute__((vector_size(16)));
using QuadHalves = double __attribute__((vector_size(16)));

struct ThinSums {
  Quad even;
  Quad odd;
};

template <class Row, class Index, bool Weighted, int Dim>
class ThinRows {
 public:
  // Each bag starts from `sums`, which are left as the last bag's. This returns where that bag
  // ends, or -1 if there is a fault.
  __attribute__((noinline)) static std::int64_t pool(const Call& call, const BagBlock& given,
                                                     std::int64_t position, ThinSums& sums) {
    ThinRows rows(call);
    BagBlock block = given;  // a copy that the stores below cannot alias
    const ThinSums start = sums;
    ThinSums own = start;
    const bool positional = Weighted && call.positional;
    const std::int64_t prefetching = is_cached<Row>(call) ? 0 : block.limit - kAhead;
    for (std::int64_t bag = 0; bag < block.bags; ++bag, block.out += block.out_stride) {
      const Range range{position, block.ends[bag]};
      if (range.end < range.begin || range.end > block.limit) return -1;
      if (positional) [[unlikely]] {
        if (!fits(call, range, block.limit)) return -1;
        rows.weights_ = reinterpret_cast<std::uint64_t>(call.weights) - range.begin * sizeof(float);
      }
      own = start;
      if (!rows.add(range, range.end <= prefetching, own)) return -1;
      const Quad total = own.even + own.odd;
      __builtin_memcpy(block.out, &total, Dim * sizeof(float));
      position = range.end;
    }
    sums = own;
    return position;
  }

 private:
  static constexpr std::int64_t kAhead = 2 * Row::kPrefetch;

  KERNSTAMP_INLINE explicit ThinRows(const Call& call)
      : indices_(static_cast<const Index*>(call.indices)),
        rows_(static_cast<std::uint64_t>(call.rows)),
        table_(reinterpret_cast<std::uint64_t>(call.table)),
        stride_(static_cast<std::uint64_t>(call.row_stride)),
        weights_(reinterpret_cast<std::uint64_t>(call.weights)) {}

  [[nodiscard]] KERNSTAMP_INLINE Bytes row_of(std::uint64_t index) const {
    return bytes_at(table_ + index * stride_);
  }

  // Nothing past the row is read.
  static KERNSTAMP_INLINE Quad load(Bytes row) {
    if constexpr (Dim == 1) {
      return Quad{simd::read<float>(row)};
    } else if constexpr (Dim == 4) {
      return simd::read<Quad>(row);
    } else {
      auto values = Quad(QuadHalves{simd::read<double>(row)});
      if constexpr (Dim == 3) values[2] = simd::read<float>(row + 2 * sizeof(float));
      return values;
    }
  }

  // This adds an entry's bits that are `kept`, and returns false if its index is out of range.
  KERNSTAMP_INLINE bool add(std::int64_t p, Quad& sum, std::int32_t kept = -1) const {
    const auto index = static_cast<std::uint64_t>(indices_[p]);
    if (index >= rows_) [[unlikely]] {
      return false;
    }
    Quad term = load(row_of(index));
    if constexpr (Weighted) term *= simd::read<float>(bytes_at(weights_ + p * sizeof(float)));
    sum += Quad(QuadBits(term) & kept);
    return true;
  }

  // The last entry is always read once more, and kept if it has no partner. A branch on that would
  // be mispredicted for every other bag.
  KERNSTAMP_INLINE bool add(Range range, bool prefetches, ThinSums& sums) const {
    if (range.begin == range.end) return true;
    const std::int64_t last = range.end - 1;
    std::int64_t p = range.begin;
    for (; p < last; p += 2) {
      if (kAhead > 0 && prefetches) {
        __builtin_prefetch(row_of(indices_[p + kAhead]));
        __builtin_prefetch(row_of(indices_[p + kAhead + 1]));
      }
      if (!add(p, sums.even) || !add(p + 1, sums.odd)) return false;
    }
    if (kAhead > 0 && prefetches) __builtin_prefetch(row_of(indices_[last + kAhead]));
    return add(last, sums.even, static_cast<std::int32_t>(p - range.end));
  }

  const Index* const indices_;
  const std::uint64_t rows_;
  const std::uint64_t table_;
  const std::uint64_t stride_;
  std::uint64_t weights_;  // where the weight of position 0 would be
};

using ThinKernel = std::int64_t (*)(const Call&, const BagBlock&, std::int64_t, ThinSums&);

// The sums go on from piece to piece, so a staged bag keeps its bits.
KERNSTAMP_INLINE bool pool_pieces(const Call& call, Pieces& pieces, ThinKernel pool, BagBlock block,
                                  ThinSums& sums) {
  block.ends = &block.limit;
  for (bool first = true; (block.limit = pieces.next(pieces, first)) >= 0; first = false) {
    if (pool(call, block, 0, sums) < 0) return false;
  }
  return true;
}

// Means and 16-bit output are summed on the stack, and finished from there.
template <std::int64_t BlockBags>
__attribute__((noinline)) bool pool_thin(const Call& call, const Share& share, ThinKernel pool) {
  std::int64_t room[BlockBags];
  alignas(Vector) float unfinished[BlockBags * 4 + kBlock];
  const bool direct = call.element == Element::f32 && !call.mean;
  Cursor at = share.from;
  while (at.bag < share.to.bag) {
    const std::int64_t bags = BlockBags < share.to.bag - at.bag ? BlockBags : share.to.bag - at.bag;
    std::uint8_t* const out = share.out + (at.bag - share.from.bag) * call.out_stride;
    BagBlock block{
        ends_of(call, at, bags, room), bags, share.to.position, out, call.out_stride, nullptr};
    if (!direct) {
      block.out = reinterpret_cast<std::uint8_t*>(unfinished);
      block.out_stride = call.dim * 4;
      Floats::store(unfinished + bags * call.dim, Vector{});
    }
    ThinSums sums{};
    const std::int64_t end = pool(call, block, at.position, sums);
    if (end < 0) return false;
    if (share.pieces != nullptr && !pool_pieces(call, *share.pieces, pool, block, sums))
      return false;
    for (std::int64_t i = 0; !direct && i < bags; at.position = block.ends[i++]) {
      const std::int64_t count = block.ends[i] - at.position;
      const float divisor = call.mean ? divisor_of(share.divisors, at.bag + i, count) : 1;
      finish(unfinished + i * call.dim, call.dim, divisor, call.element, out + i * call.out_stride);
    }
    at = {at.bag + bags, end};
  }
  return at.position == share.to.position;
}

// This returns null unless the call is a sum over thin rows.
template <class Row, class Index, int Dim = Row::kLeastThinDim>
KERNSTAMP_INLINE ThinKernel thin_kernel(const Call& call) {
  if constexpr (Dim > Row::kMostThinDim) {
    return nullptr;
  } else {
    if (call.dim != Dim || call.pooling == Pooling::max)
      return thin_kernel<Row, Index, Dim + 1>(call);
    return call.pooling == Pooling::sum ? ThinRows<Row, Index, false, Dim>::pool
                                        : ThinRows<Row, Index, true, Dim>::pool;
  }
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
