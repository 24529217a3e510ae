// Splits scalars into signed digits, on the host and the device.
#pragma once

#include "kernstamp/detail/msm/call.h"
#include "templates/msm/limbs.h"

namespace kernstamp::msm::detail {
namespace {

using Scalar = Limbs<kScalarLimbs>;

// Returns the smaller of s and r - s, above a bit that says it is the second. Its top bit is then
// clear, so the last window carries nothing out.
template <class Fr>
KERNSTAMP_MSM_INLINE Scalar fold_scalar(Scalar s, ScalarForm form) {
  if (form == ScalarForm::big_endian) s = reversed(s);
  const bool montgomery = form == ScalarForm::montgomery;
  if (montgomery || !less(s, Fr::modulus())) Fr::mul(s, montgomery ? Scalar{{1}} : Fr::one(), s);
  Scalar opposite;
  subtract(opposite, Fr::modulus(), s);
  const bool negative = less(Fr::half(), s);
  std::uint64_t below = negative ? 1 : 0;
  for (int i = 0; i < kScalarLimbs; ++i) {
    const std::uint64_t word = negative ? opposite.w[i] : s.w[i];
    s.w[i] = word << 1 | below;
    below = word >> 63;
  }
  return s;
}

struct Digit {
  std::uint32_t magnitude;  // at most 2^(bits - 1)
  bool negative;
};

// The last window of a piece may be narrower.
KERNSTAMP_MSM_INLINE int width_of(const Windows& windows, int window) {
  const int left = windows.shift - window * windows.bits;
  return left < windows.bits ? left : windows.bits;
}

// `bits` are a window's, above the bit below it. Booth's recoding reads that in place of a carry,
// so windows need not be taken in order. The lowest bit of `sign` is the folded scalar's.
KERNSTAMP_MSM_INLINE Digit booth_digit(std::uint32_t bits, int width, std::uint32_t sign) {
  const std::uint32_t borrows = bits >> width;
  const std::uint32_t value = (bits + 1) >> 1;
  return {borrows != 0 ? (1U << width) - value : value, ((borrows ^ sign) & 1) != 0};
}

// Extracts one window of folded scalars.
class BoothRecoder {
 public:
  KERNSTAMP_MSM_INLINE BoothRecoder(const Windows& windows, int copy, int window) {
    position_ = copy * windows.shift + window * windows.bits;
    width_ = width_of(windows, window);
    mask_ = (2U << width_) - (position_ == 0 ? 2 : 1);  // the sign is no part of the number
  }

  KERNSTAMP_MSM_INLINE Digit operator()(const Scalar& folded) const {
    const auto bits = static_cast<std::uint32_t>(bits_from(folded, position_)) & mask_;
    return booth_digit(bits, width_, static_cast<std::uint32_t>(folded.w[0]));
  }

 private:
  int width_;
  int position_;
  std::uint32_t mask_;
};

}  // namespace
}  // namespace kernstamp::msm::detail
