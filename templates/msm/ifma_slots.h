// The slots of slots.h, with their batches added sixteen pairs at a time by AVX-512 IFMA.
#pragma once

#include "kernstamp/detail/msm/call.h"
#include "templates/msm/group.h"
#include "templates/msm/ifma_field.h"
#include "templates/msm/invert.h"

namespace kernstamp::msm::detail {
namespace {

// Row i of the result has lane i of each row.
KERNSTAMP_MSM_INLINE void transpose(__m512i (&rows)[8]) {
  constexpr int kEvenQuarters = 0x88;
  constexpr int kOddQuarters = 0xDD;
  __m512i pairs[8];
  __m512i fours[8];
  KERNSTAMP_MSM_UNROLL
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = _mm512_unpacklo_epi64(rows[i], rows[i + 1]);
    pairs[i + 1] = _mm512_unpackhi_epi64(rows[i], rows[i + 1]);
  }
  KERNSTAMP_MSM_UNROLL
  for (int k = 0; k < 4; ++k) {
    const int i = k / 2 * 4 + k % 2;
    fours[i] = _mm512_shuffle_i64x2(pairs[i], pairs[i + 2], kEvenQuarters);
    fours[i + 2] = _mm512_shuffle_i64x2(pairs[i], pairs[i + 2], kOddQuarters);
  }
  KERNSTAMP_MSM_UNROLL
  for (int i = 0; i < 4; ++i) {
    rows[i] = _mm512_shuffle_i64x2(fours[i], fours[i + 4], kEvenQuarters);
    rows[i + 4] = _mm512_shuffle_i64x2(fours[i], fours[i + 4], kOddQuarters);
  }
}

// Additions here are so quick that the slots must not branch, nor negate a point. So a point
// carries its sign beside it, and a sum takes the sign of its first point.
template <class F, class Narrow>
class IfmaSlots {
  using Ifma = IfmaField<F, Narrow>;
  using Elements = typename Ifma::Elements;
  using Block = typename Ifma::Block;
  using Element = typename F::Element;

  static constexpr int kLanes = Ifma::kLanes;
  static constexpr int kVectors = Ifma::kVectors;
  static constexpr std::size_t kBlockPairs = std::size_t{kLanes} * kVectors;
  static constexpr int kPointWords = 2 * F::kLimbs;

  // These are the bits of a slot's state.
  static constexpr std::uint8_t kFilled = 1;
  static constexpr std::uint8_t kNegated = 2;

  // A batch is an array of these.
  struct Pairs {
    Affine<F> first[kBlockPairs];
    Affine<F> second[kBlockPairs];
    std::uint32_t slot[kBlockPairs];
    std::uint8_t signs[kBlockPairs];  // kNegated for the first point, and 1 if the second's differs
    __mmask8 cancelled[kVectors];
    Block first_x, first_y, second_x, rise, run;
  };

 public:
  static constexpr std::size_t kPairBytes = sizeof(Pairs) / kBlockPairs;
  static constexpr std::size_t kMostPairs = 1024;
  static constexpr double kAdditionCost = 2;

  explicit IfmaSlots(const CpuScratch& scratch)
      : points_(static_cast<Affine<F>*>(scratch.slots)),
        states_(scratch.filled),
        batch_(static_cast<Pairs*>(scratch.batch)),
        capacity_(scratch.pairs) {}

  void clear(std::size_t count) { __builtin_memset(states_, 0, count); }

  // The point is not infinity.
  KERNSTAMP_MSM_INLINE void add(std::size_t slot, const Affine<F>& point, bool negated) {
    count_ = place(count_, slot, point, negated ? kNegated : 0);
    while (count_ == capacity_) add_pairs();
  }

  void finish() {
    while (count_ != 0) add_pairs();
  }

  [[nodiscard]] SignedPoint<F> at(std::size_t slot) const {
    return {(states_[slot] & kFilled) != 0 ? points_ + slot : nullptr,
            (states_[slot] & kNegated) != 0};
  }

 private:
  // The pair is written in any case, and counts only if the slot was filled. Returns the new count.
  KERNSTAMP_MSM_INLINE std::size_t place(std::size_t count, std::size_t slot,
                                         const Affine<F>& point, unsigned sign) {
    const unsigned state = states_[slot];
    Pairs& pairs = batch_[count / kBlockPairs];
    const std::size_t lane = count % kBlockPairs;
    Affine<F>& held = points_[slot];
    copy(pairs.first[lane], held);
    copy(pairs.second[lane], point);
    copy(held, point);
    pairs.slot[lane] = static_cast<std::uint32_t>(slot);
    pairs.signs[lane] = static_cast<std::uint8_t>((state & kNegated) | (state ^ sign) / kNegated);
    states_[slot] = static_cast<std::uint8_t>((~state & kFilled) | sign);
    return count + (state & kFilled);
  }

  static KERNSTAMP_MSM_INLINE void copy(Affine<F>& to, const Affine<F>& from) {
    __m256i rest = {};
    if (kPointWords > 8) __builtin_memcpy(&rest, reinterpret_cast<const char*>(&from) + 64, 32);
    _mm512_storeu_si512(&to, _mm512_loadu_si512(&from));
    if (kPointWords > 8) __builtin_memcpy(reinterpret_cast<char*>(&to) + 64, &rest, 32);
  }

  // A point of 12 words is moved as its first 8 and its last 8.
  __attribute__((noinline)) static void load_points(const Affine<F>* points, Elements& x,
                                                    Elements& y) {
    __m512i words[kPointWords];
    KERNSTAMP_MSM_UNROLL
    for (int start = 0; start + 8 <= kPointWords; start += 4) {
      __m512i rows[kLanes];
      KERNSTAMP_MSM_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        rows[i] = _mm512_loadu_si512(reinterpret_cast<const std::uint64_t*>(points + i) + start);
      }
      transpose(rows);
      KERNSTAMP_MSM_UNROLL
      for (int i = 0; i < kLanes; ++i) words[start + i] = rows[i];
    }
    x = Ifma::from_words(words);
    y = Ifma::from_words(words + F::kLimbs);
  }

  __attribute__((noinline)) static void store_points(Affine<F>* points, const Elements& x,
                                                     const Elements& y) {
    __m512i words[kPointWords];
    Ifma::to_words(words, x);
    Ifma::to_words(words + F::kLimbs, y);
    KERNSTAMP_MSM_UNROLL
    for (int start = kPointWords - 8; start >= 0; start -= 4) {
      __m512i rows[kLanes];
      KERNSTAMP_MSM_UNROLL
      for (int i = 0; i < kLanes; ++i) rows[i] = words[start + i];
      transpose(rows);
      KERNSTAMP_MSM_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        _mm512_storeu_si512(reinterpret_cast<std::uint64_t*>(points + i) + start, rows[i]);
      }
    }
  }

  // Sets the slopes of the first `count` pairs, and cancels any others.
  static void prepare(Pairs& pairs, std::size_t count) {
    for (int v = 0; v < kVectors; ++v) {
      const std::size_t start = std::size_t{kLanes} * v;
      Elements second_y;
      load_points(pairs.first + start, pairs.first_x[v], pairs.first_y[v]);
      load_points(pairs.second + start, pairs.second_x[v], second_y);
      const __m512i signs = _mm512_cvtepu8_epi64(_mm_loadu_si64(pairs.signs + start));
      const __mmask8 opposed = _mm512_test_epi64_mask(signs, _mm512_set1_epi64(1));
      second_y = Ifma::choose(opposed, Ifma::moduli(1) - second_y, second_y);
      pairs.rise[v] = Ifma::carried(second_y + Ifma::moduli(1) - pairs.first_y[v]);
      pairs.run[v] = Ifma::carried(pairs.second_x[v] + Ifma::moduli(1) - pairs.first_x[v]);
      const std::size_t left = count > start ? count - start : 0;
      const __mmask8 absent = left < kLanes ? 0xFF << left : 0;
      const __mmask8 vertical = Ifma::same_limbs(pairs.run[v], Ifma::moduli(1));
      pairs.cancelled[v] = absent;
      if ((absent | vertical) != 0) [[unlikely]] {
        mend(pairs, v, vertical & ~absent);
      }
    }
  }

  // The `vertical` pairs have the same x, so each is a point twice or two opposite points.
  __attribute__((noinline, cold)) static void mend(Pairs& pairs, int v, __mmask8 vertical) {
    const Elements one = Ifma::constant(Narrow::kOne);
    const __mmask8 twice = vertical & Ifma::same_limbs(pairs.rise[v], Ifma::moduli(1)) &
                           ~Ifma::same_limbs(pairs.first_y[v], {});
    pairs.cancelled[v] |= vertical & ~twice;
    pairs.run[v] = Ifma::choose(pairs.cancelled[v], one, pairs.run[v]);
    if (twice == 0) return;
    // The tangent's slope is 3 x^2 / 2 y. Multiplying y by one scales it as x^2 is scaled.
    Block parts = {pairs.first_x[v], pairs.first_y[v]};
    Ifma::multiply(parts, parts, {parts[0], one});
    pairs.rise[v] =
        Ifma::choose(twice, Ifma::carried(parts[0] + parts[0] + parts[0]), pairs.rise[v]);
    pairs.run[v] = Ifma::choose(twice, Ifma::carried(parts[1] + parts[1]), pairs.run[v]);
  }

  // Each lane becomes W^2 divided by itself. The lanes share one inversion in their turn.
  __attribute__((noinline)) static void invert(Block& products) {
    Affine<F> lanes[kBlockPairs];  // x is a lane, and y the product of those before it
    for (int v = 0; v < kVectors; ++v) {
      store_points(lanes + v * kLanes, Ifma::reduced(products[v]), {});
    }
    Element product = F::one();
    for (Affine<F>& lane : lanes) {
      lane.y = product;
      F::mul(product, product, lane.x);
    }
    F::mul(product, Inverter<F>::invert(product), Narrow::inverse_scale());
    for (std::size_t i = kBlockPairs; i-- > 0;) {
      F::mul(lanes[i].y, lanes[i].y, product);
      F::mul(product, product, lanes[i].x);
    }
    Elements unused;
    for (int v = 0; v < kVectors; ++v) load_points(lanes + v * kLanes, unused, products[v]);
  }

  // `inverse` is that of the denominators up to these, and loses these.
  static void add_block(Affine<F>* sums, const Pairs& pairs, Block& inverse) {
    Block slope, x, y;
    Ifma::multiply(slope, pairs.rise, inverse);
    Ifma::multiply(inverse, inverse, pairs.run);
    Ifma::multiply(x, slope, slope);
    for (int v = 0; v < kVectors; ++v) {
      x[v] = Ifma::reduced(Ifma::to_montgomery(x[v]) - pairs.first_x[v] - pairs.second_x[v]);
      y[v] = Ifma::carried(pairs.first_x[v] + Ifma::moduli(1) - x[v]);
    }
    Ifma::multiply(y, y, slope);
    for (int v = 0; v < kVectors; ++v) {
      store_points(sums + v * kLanes, x[v], Ifma::reduced(y[v] - pairs.first_y[v]));
    }
  }

  __attribute__((noinline)) void add_pairs() {
    const std::size_t blocks = (count_ + kBlockPairs - 1) / kBlockPairs;
    Block product = {Ifma::constant(Narrow::kOne), Ifma::constant(Narrow::kOne)};
    for (std::size_t block = blocks; block-- > 0;) {
      Pairs& pairs = batch_[block];
      prepare(pairs, count_ - block * kBlockPairs);
      Ifma::multiply(pairs.rise, pairs.rise, product);
      Ifma::multiply(product, product, pairs.run);
    }
    invert(product);
    // New pairs take the places of those that are done.
    std::size_t count = 0;
    for (std::size_t block = 0; block < blocks; ++block) {
      const Pairs& pairs = batch_[block];
      alignas(64) Affine<F> sums[kBlockPairs];
      add_block(sums, pairs, product);
      const unsigned cancelled = pairs.cancelled[0] | pairs.cancelled[1] << kLanes;
      for (std::size_t i = 0; i < kBlockPairs; ++i) {
        if ((cancelled >> i & 1) != 0) continue;
        count = place(count, pairs.slot[i], sums[i], pairs.signs[i] & kNegated);
      }
    }
    count_ = count;
  }

  Affine<F>* points_;
  std::uint8_t* states_;
  Pairs* batch_;
  std::size_t capacity_;
  std::size_t count_ = 0;
};

}  // namespace
}  // namespace kernstamp::msm::detail
