// Sums over f32 rows of up to four columns, as in a product of a sparse matrix and a few vectors. A
// loop over a bag's entries would wait for each addition, and for a mispredicted end. So terms are
// first gathered with no regard to bags, and a bag then adds up eight of them at a time.
//
//   for each block of bags          pool_thin: the kind of bounds, means, and the output's type
//     for each bag                  add_terms
//       for each 8 entries, and more terms when those run out      gather_terms
#pragma once

#include <type_traits>

#include "templates/embedding_bag/cpu_whole_rows.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using Quad = float __attribute__((vector_size(16)));
using Octet = float __attribute__((vector_size(32)));
using OctetBits = std::int32_t __attribute__((vector_size(32)));

constexpr std::int64_t kThinStep = 8;
constexpr std::int64_t kGathered = 128;

// A term takes this many floats, so that a vector holds whole ones.
constexpr int term_floats(int dim) { return dim == 3 ? 4 : dim; }

// Nothing past the row is read.
template <int Dim>
KERNSTAMP_INLINE auto load_thin(Bytes row) {
  if constexpr (Dim == 1) {
    return simd::read<float>(row);
  } else if constexpr (Dim == 4) {
    return simd::read<Quad>(row);
  } else {
    using Halves = double __attribute__((vector_size(16)));
    auto values = Quad(Halves{simd::read<double>(row)});
    if constexpr (Dim == 3) values[2] = simd::read<float>(row + 2 * sizeof(float));
    return values;
  }
}

// A small vector with no gaps is bound by instructions, so its indices are checked in vectors. They
// are copied meanwhile, so that those which are used are the ones that passed.
template <bool Weighted, class Index>
KERNSTAMP_INLINE bool gather_dense(const Call& call, const Index* indices, std::int64_t count,
                                   const float* weights, float* __restrict terms) {
  using Unsigned = std::make_unsigned_t<Index>;
  Unsigned checked[kGathered];
  Unsigned most = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    checked[i] = static_cast<Unsigned>(indices[i]);
    most = checked[i] > most ? checked[i] : most;
  }
  if (count != 0 && most >= static_cast<std::uint64_t>(call.rows)) return false;
  const Bytes table = call.table;
  for (std::int64_t i = 0; i < count; i += kThinStep) {
    const auto at = [&](int j) __attribute__((always_inline)) {
      return simd::read<float>(table + checked[i + j] * sizeof(float));
    };
    Octet eight = {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
    if constexpr (Weighted) {
      Octet factors;
      __builtin_memcpy(&factors, weights + i, sizeof factors);
      eight *= factors;
    }
    __builtin_memcpy(terms + i, &eight, sizeof eight);
  }
  return true;
}

// `weights` are those of the entries. This returns false if an index is out of range.
template <class Row, class Index, bool Weighted, int Dim>
bool gather_terms(const Call& call, Range entries, std::int64_t limit, const float* weights,
                  float* __restrict terms) {
  constexpr std::int64_t kAhead = 2 * Row::kPrefetch;
  const Index* const indices = static_cast<const Index*>(call.indices) + entries.begin;
  const Strip<typename Row::Format, NoPairs> strip(call, 0, Dim);
  const auto rows = static_cast<std::uint64_t>(call.rows);
  const std::int64_t count = entries.end - entries.begin;
  const auto gather = [&](std::int64_t i) __attribute__((always_inline)) {
    const auto index = static_cast<std::uint64_t>(indices[i]);
    if (index >= rows) [[unlikely]] {
      return false;
    }
    auto term = load_thin<Dim>(strip.codes_of(index));
    if constexpr (Weighted) term *= weights[i];
    __builtin_memcpy(terms + i * term_floats(Dim), &term, term_floats(Dim) * sizeof(float));
    return true;
  };
  if (kAhead > 0 && !is_cached<Row>(call) && entries.end + kAhead <= limit) {
    for (std::int64_t i = 0; i < count; ++i) {
      strip.template prefetch_first<1>(indices[i + kAhead]);
      if (!gather(i)) return false;
    }
    return true;
  }
  std::int64_t i = 0;
  if (Dim == 1 && strip.stride == sizeof(float) && is_cached<Row>(call)) {
    i = count - count % kThinStep;
    if (!gather_dense<Weighted>(call, indices, i, weights, terms)) return false;
  }
#pragma GCC unroll 2
  for (; i < count; ++i) {
    if (!gather(i)) return false;
  }
  return true;
}

// Eight terms side by side have a sum each. An entry's place in its bag decides which it joins.
struct ThinSums {
  Octet octets[4];
};

struct ThinKernel {
  // Each bag starts from `sums`, which are left as the last bag's. This returns where that bag
  // ends, or -1 if there is a fault.
  std::int64_t (*add)(const Call& call, const ThinKernel& kernel, const BagBlock& block,
                      std::int64_t position, ThinSums& sums);
  bool (*gather)(const Call& call, Range entries, std::int64_t limit, const float* weights,
                 float* terms);
};

template <int Dim>
KERNSTAMP_INLINE void store_total(const Octet* sums, std::uint8_t* out) {
  Octet all = sums[0];
  if constexpr (Dim > 1) all += sums[1];
  if constexpr (Dim > 2) all += sums[2] + sums[3];
  Quad total = Quad{all[0], all[1], all[2], all[3]} + Quad{all[4], all[5], all[6], all[7]};
  if constexpr (Dim <= 2) total += Quad{total[2], total[3], total[2], total[3]};
  if constexpr (Dim == 1) total += Quad{total[1], total[1], total[3], total[3]};
  __builtin_memcpy(out, &total, Dim * sizeof(float));
}

template <int Dim>
std::int64_t add_terms(const Call& call, const ThinKernel& kernel, const BagBlock& block,
                       std::int64_t position, ThinSums& sums) {
  constexpr int kFloats = term_floats(Dim);
  // A window that begins n terms before the zeros keeps the first n of a step.
  static constexpr std::int32_t kKept[2 * kThinStep * 4] = {
      -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1,
      -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1};
  // A bag's last step may reach past what was gathered, and drops those bits.
  alignas(kCacheLine) float terms[(kGathered + kThinStep) * kFloats];
  const std::int64_t* const last = block.ends + block.bags;
  const std::int64_t stop = last[-1];
  if (stop < position || stop > block.limit) return -1;
  const std::int64_t out_stride = block.out_stride;
  std::uint8_t* out = block.out;
  Range gathered{position, position};
  Octet own[kFloats] = {};
  const auto add_step = [&](std::int64_t p, std::int64_t count) __attribute__((always_inline)) {
    const float* const step = terms + (p - gathered.begin) * kFloats;
    const std::int32_t* const window = kKept + kThinStep * 4 - count * kFloats;
#pragma GCC unroll 4
    for (int i = 0; i < kFloats; ++i) {
      OctetBits bits, kept;  // Neither address is aligned.
      __builtin_memcpy(&bits, step + i * kThinStep, sizeof bits);
      __builtin_memcpy(&kept, window + i * kThinStep, sizeof kept);
      own[i] += Octet(bits & kept);
    }
  };

  for (const std::int64_t* end = block.ends; end != last; ++end, out += out_stride) {
    const Range range{position, *end};
    if (range.end < range.begin) return -1;
#pragma GCC unroll 4
    for (int i = 0; i < kFloats; ++i) own[i] = sums.octets[i];
    std::int64_t p = range.begin;
    while (range.end > gathered.end) [[unlikely]] {
      for (; p + kThinStep <= gathered.end; p += kThinStep) add_step(p, kThinStep);
      if (!fits(call, range, stop)) return -1;
      // A positional weight depends on the bag, so then no later bag's terms are gathered.
      const std::int64_t most = call.positional ? range.end : stop;
      gathered = {p, p + kGathered < most ? p + kGathered : most};
      const float* weights = call.pooling == Pooling::sum
                                 ? nullptr
                                 : call.weights + (call.positional ? p - range.begin : p);
      if (!kernel.gather(call, gathered, block.limit, weights, terms)) return -1;
    }
    for (; range.end - p > kThinStep; p += kThinStep) add_step(p, kThinStep);
    add_step(p, range.end - p);
    store_total<Dim>(own, out);
    position = range.end;
  }
#pragma GCC unroll 4
  for (int i = 0; i < kFloats; ++i) sums.octets[i] = own[i];
  return position;
}

// Long weighted bags of one column wait less with no pass of gathering. The bits are the same.
template <class Index>
std::int64_t add_products(const Call& call, const ThinKernel& /*kernel*/, const BagBlock& block,
                          std::int64_t position, ThinSums& /*sums*/) {
  const auto* const indices = static_cast<const Index*>(call.indices);
  const Bytes table = call.table;
  const float* const weights = call.weights;
  const auto rows = static_cast<std::uint64_t>(call.rows);
  for (std::int64_t bag = 0; bag < block.bags; ++bag) {
    const std::int64_t end = block.ends[bag];
    if (end < position || end > block.limit) return -1;
    float sums[kThinStep] = {};
    while (position < end) {
#pragma GCC unroll 8
      for (int i = 0; i < kThinStep; ++i) {
        if (position == end) break;
        const auto index = static_cast<std::uint64_t>(indices[position]);
        if (index >= rows) [[unlikely]]
          return -1;
        sums[i] += simd::read<float>(table + index * sizeof(float)) * weights[position++];
      }
    }
    const float total =
        ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]));
    __builtin_memcpy(block.out + bag * block.out_stride, &total, sizeof total);
  }
  return position;
}

// The sums go on from piece to piece, so a staged bag keeps its bits.
KERNSTAMP_INLINE bool pool_pieces(const Call& call, Pieces& pieces, const ThinKernel& kernel,
                                  BagBlock block, ThinSums& sums) {
  block.ends = &block.limit;
  for (bool first = true; (block.limit = pieces.next(pieces, first)) >= 0; first = false) {
    if (kernel.add(call, kernel, block, 0, sums) < 0) return false;
  }
  return true;
}

// Means and 16-bit output are summed on the stack, and finished from there.
template <std::int64_t BlockBags>
__attribute__((noinline)) bool pool_thin(const Call& call, const Share& share,
                                         const ThinKernel& kernel) {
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
    const std::int64_t end = kernel.add(call, kernel, block, at.position, sums);
    if (end < 0) return false;
    if (share.pieces != nullptr && !pool_pieces(call, *share.pieces, kernel, block, sums))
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

// The call is a sum over rows of a dim that the kernel has.
template <class Row, class Index, int Dim = Row::kLeastThinDim>
KERNSTAMP_INLINE ThinKernel thin_kernel(const Call& call, const Share& share) {
  if constexpr (Dim < Row::kMostThinDim) {
    if (call.dim != Dim) return thin_kernel<Row, Index, Dim + 1>(call, share);
  }
  if constexpr (Dim == 1) {
    // Gathering pays for longer bags while the table is in the first-level cache.
    const std::int64_t least = call.rows <= 8192 ? 40 : 16;
    const bool is_long =
        (share.to.position - share.from.position) / least >= share.to.bag - share.from.bag;
    if (is_long && call.pooling == Pooling::weighted && !call.positional &&
        share.pieces == nullptr && call.row_stride == sizeof(float) && is_cached<Row>(call)) {
      return {add_products<Index>, nullptr};
    }
  }
  return {add_terms<Dim>, call.pooling == Pooling::sum ? gather_terms<Row, Index, false, Dim>
                                                       : gather_terms<Row, Index, true, Dim>};
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
