// One CPU thread runs the bucket method here.
#pragma once

#include "templates/msm/digits.h"
#include "templates/msm/points.h"

namespace kernstamp::msm::detail {
namespace {

// slots.h says what Slots do.
template <class Curve, class Slots>
class BucketMethod {
  using F = typename Curve::Field;

 public:
  static void sum(const CpuCall& call, Total& total) {
    BucketMethod method(call);
    method.fold_scalars();
    for (int end = call.end_window; end > call.first_window; end -= call.windows_per_pass) {
      if (call.interrupted()) return;
      const int left = end - call.first_window;
      const int count = left < call.windows_per_pass ? left : call.windows_per_pass;
      method.pass(end - count, count);
    }
    double_times(method.sum_, call.first_window * call.windows.bits);
    add_to(total, method.sum_);
  }

 private:
  // The buckets of this many terms are prefetched together.
  static constexpr std::size_t kBlock = 32;

  [[nodiscard]] bool stops_at(std::size_t item) const {
    return item % (1 << 14) == 0 && call_.interrupted();
  }

  explicit BucketMethod(const CpuCall& call)
      : call_(call),
        scalars_(static_cast<Scalar*>(call.scratch.scalars)),
        slots_(call.scratch),
        column_bits_(column_bits(call.windows.bits)),
        buckets_(std::size_t{1} << (call.windows.bits - 1)),
        columns_(std::size_t{1} << column_bits_),
        per_window_(slots_per_window(call.windows.bits)) {}

  void fold_scalars() {
    const Terms& terms = call_.terms;
    for (std::size_t i = 0; i < terms.count && !stops_at(i); ++i) {
      const auto given = read_bytes<Scalar>(terms.scalars + i * sizeof(Scalar));
      scalars_[i] = fold_scalar<typename Curve::Scalar>(given, terms.form);
    }
  }

  // Narrow windows share a pass, and so the half-empty batches at its end.
  void pass(int first, int count) {
    slots_.clear(count * per_window_);
    for (int k = 0; k < count; ++k) {
      for (int copy = 0; copy < call_.windows.copies; ++copy) {
        fill_buckets(k * per_window_, copy, first + k);
      }
    }
    slots_.finish();
    for (int k = 0; k < count; ++k) sum_rows_and_columns(k * per_window_);
    slots_.finish();
    for (int k = count - 1; k >= 0; --k) {
      const std::size_t columns = k * per_window_ + buckets_;
      double_times(sum_, call_.windows.bits - column_bits_);
      add_weighted(columns + columns_ + 1, (buckets_ >> column_bits_) - 1);
      double_times(sum_, column_bits_);
      add_weighted(columns, columns_);
    }
  }

  void fill_buckets(std::size_t first_slot, int copy, int window) {
    const Terms& terms = call_.terms;
    const Affine<F>* bases = static_cast<const Affine<F>*>(terms.bases) + copy * terms.stride;
    const auto* buckets = static_cast<const Affine<F>*>(call_.scratch.slots) + first_slot;
    const BoothRecoder digit_of(call_.windows, copy, window);
    for (std::size_t start = 0; start < terms.count && !stops_at(start); start += kBlock) {
      const std::size_t count = terms.count - start < kBlock ? terms.count - start : kBlock;
      Digit digits[kBlock];
      for (std::size_t i = 0; i < count; ++i) {
        digits[i] = digit_of(scalars_[start + i]);
        if (digits[i].magnitude != 0) prefetch(buckets[digits[i].magnitude - 1]);
      }
      for (std::size_t i = 0; i < count; ++i) {
        const Affine<F>& base = bases[start + i];
        if (digits[i].magnitude == 0 || (base.y.w[0] == 0 && is_infinity(base))) continue;
        slots_.add(first_slot + digits[i].magnitude - 1, base, digits[i].negative);
      }
    }
  }

  // A bucket's weight is row * columns + column + 1. Summing each row and column takes batched
  // additions, and leaves few points for the dearer running sums.
  void sum_rows_and_columns(std::size_t first_slot) {
    const std::size_t columns = first_slot + buckets_;
    for (std::size_t j = 0; j < buckets_ && !stops_at(j); ++j) {
      const auto [bucket, negated] = slots_.at(first_slot + j);
      if (bucket == nullptr) continue;
      slots_.add(columns + (j & (columns_ - 1)), *bucket, negated);
      if (j >= columns_) slots_.add(columns + columns_ + (j >> column_bits_), *bucket, negated);
    }
  }

  // Adds these slots with the weights 1, 2, 3, ...
  void add_weighted(std::size_t first_slot, std::size_t count) {
    Xyzz<F> running = {};
    for (std::size_t j = count; j-- > 0;) {
      if (const auto [held, negated] = slots_.at(first_slot + j); held != nullptr) {
        Affine<F> point = *held;
        if (negated) negate<F>(point.y, point.y);
        add_to(running, point);
      }
      add_to(sum_, running);
    }
  }

  const CpuCall& call_;
  Scalar* scalars_;
  Slots slots_;
  int column_bits_;
  std::size_t buckets_;
  std::size_t columns_;
  std::size_t per_window_;
  Xyzz<F> sum_ = {};
};

template <class F>
void shift_points(const void* from, void* to, std::size_t count, int bits) {
  constexpr std::size_t kShared = 64;  // points to an inversion
  for (std::size_t start = 0; start < count; start += kShared) {
    const std::size_t size = count - start < kShared ? count - start : kShared;
    Xyzz<F> points[kShared] = {};
    typename F::Element before[kShared] = {};  // the product of the earlier denominators
    typename F::Element product = F::one();
    for (std::size_t i = 0; i < size; ++i) {
      add_to(points[i], static_cast<const Affine<F>*>(from)[start + i]);
      double_times(points[i], bits);
      if (is_infinity(points[i])) continue;
      before[i] = product;
      F::mul(product, product, points[i].zzz);
    }
    product = Inverter<F>::invert(product);
    for (std::size_t i = size; i-- > 0;) {
      F::mul(before[i], before[i], product);
      if (!is_infinity(points[i])) F::mul(product, product, points[i].zzz);
      static_cast<Affine<F>*>(to)[start + i] = to_affine(points[i], before[i]);
    }
  }
}

template <class Curve, class Slots>
constexpr CpuOps kCpuOps = {Slots::kPairBytes, Slots::kMostPairs, Slots::kAdditionCost,
                            BucketMethod<Curve, Slots>::sum, shift_points<typename Curve::Field>};

}  // namespace
}  // namespace kernstamp::msm::detail
