// The CPU sums affine points with one inversion for a whole batch of additions.
#pragma once

#include "kernstamp/detail/msm/call.h"
#include "templates/msm/group.h"
#include "templates/msm/invert.h"

namespace kernstamp::msm::detail {
namespace {

// A slot holds one point or none. A second point takes the first out, and the two join the batch;
// their sum comes back to the slot like any other point. So no addition waits for another, and
// batches are full even when every point goes to the same slot.
template <class F>
class Slots {
  using Element = typename F::Element;

  static constexpr std::size_t kCancelled = SIZE_MAX;

  struct Pair {
    Affine<F> first;
    Affine<F> second;  // y gives way to the slope's numerator
    Element run;       // the slope's denominator
    std::size_t slot;
  };

 public:
  static constexpr std::size_t kPairBytes = sizeof(Pair);
  static constexpr std::size_t kMostPairs = 512;
  static constexpr double kAdditionCost = 7.5;

  explicit Slots(const CpuScratch& scratch)
      : points_(static_cast<Affine<F>*>(scratch.slots)),
        filled_(scratch.filled),
        pairs_(static_cast<Pair*>(scratch.batch)),
        capacity_(scratch.pairs) {}

  void clear(std::size_t count) { __builtin_memset(filled_, 0, count); }

  // The point is not infinity.
  KERNSTAMP_MSM_INLINE void add(std::size_t slot, const Affine<F>& point, bool negated) {
    // A branch on the sign would be mispredicted half the time.
    Element opposite;
    negate<F>(opposite, point.y);
    const Element* const ys[] = {&point.y, &opposite};
    Affine<F>& place = room_in(slot);
    place.x = point.x;
    place.y = *ys[negated ? 1 : 0];
    while (count_ == capacity_) add_pairs();
  }

  // After this, each slot holds the sum of all that it was given.
  void finish() {
    while (count_ != 0) add_pairs();
  }

  [[nodiscard]] SignedPoint<F> at(std::size_t slot) const {
    return {filled_[slot] != 0 ? points_ + slot : nullptr, false};
  }

 private:
  // Returns where the slot's next point must be written.
  KERNSTAMP_MSM_INLINE Affine<F>& room_in(std::size_t slot) {
    filled_[slot] ^= 1;
    if (filled_[slot] != 0) return points_[slot];
    Pair& pair = pairs_[count_++];
    pair.first = points_[slot];
    pair.slot = slot;
    return pair.second;
  }

  // The two points have the same x. Returns false if their sum is infinity.
  __attribute__((noinline)) static bool take_tangent(Pair& pair) {
    Element& rise = pair.second.y;
    if (!is_zero(rise) || is_zero(pair.first.y)) return false;
    tangent_rise<F>(rise, pair.first.x);
    F::add(pair.run, pair.first.y, pair.first.y);
    return true;
  }

  __attribute__((noinline)) void add_pairs() {
    const std::size_t count = count_;
    Element product = F::one();
    for (std::size_t i = count; i-- > 0;) {
      Pair& pair = pairs_[i];
      F::sub(pair.run, pair.second.x, pair.first.x);
      F::sub(pair.second.y, pair.second.y, pair.first.y);
      if (pair.run.w[0] == 0 && is_zero(pair.run) && !take_tangent(pair)) [[unlikely]] {
        pair.slot = kCancelled;
        continue;
      }
      F::mul(pair.second.y, pair.second.y, product);
      F::mul(product, product, pair.run);
    }
    Element inverse = Inverter<F>::invert(product);
    // New pairs take the places of those that are done.
    count_ = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const Pair& pair = pairs_[i];
      if (pair.slot == kCancelled) continue;
      prefetch(points_[pair.slot]);
      Element slope, x, y;
      F::mul(slope, pair.second.y, inverse);
      F::sqr(x, slope);
      F::sub(x, x, pair.first.x);
      F::sub(x, x, pair.second.x);
      F::sub(y, pair.first.x, x);
      F::mul(y, y, slope);
      F::mul(inverse, inverse, pair.run);
      F::sub(y, y, pair.first.y);
      Affine<F>& place = room_in(pair.slot);
      place.x = x;
      place.y = y;
    }
  }

  Affine<F>* points_;
  std::uint8_t* filled_;
  Pair* pairs_;
  std::size_t capacity_;
  std::size_t count_ = 0;
};

}  // namespace
}  // namespace kernstamp::msm::detail
