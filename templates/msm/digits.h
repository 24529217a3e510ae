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

// Extracts one window of folded scalars. Booth's recoding reads the bit below the window in place
// of a carry, so windows need not be taken in order.
class BoothRecoder {
 public:
  KERNSTAMP_MSM_INLINE BoothRecoder(const Windows& windows, int copy, int window) {
    const int start = window * windows.bits;
    const int position = copy * windows.shift + start;
    width_ = windows.shift - start < windows.bits ? windows.shift - start : windows.bits;
    word_ = position / 64;
    offset_ = position % 64;
    mask_ = (2U << width_) - (position == 0 ? 2 : 1);  // the sign is no part of the number
  }

  KERNSTAMP_MSM_INLINE Digit operator()(const Scalar& folded) const {
    const std::uint64_t low = word_ < kScalarLimbs ? folded.w[word_] : 0;
    const std::uint64_t high = word_ + 1 < kScalarLimbs ? folded.w[word_ + 1] : 0;
    const auto bits =
        static_cast<std::uint32_t>(low >> offset_ | high << 1 << (63 - offset_)) & mask_;
    const std::uint32_t borrows = bits >> width_;
    const std::uint32_t value = (bits + 1) >> 1;
    return {borrows != 0 ? (1U << width_) - value : value, ((borrows ^ folded.w[0]) & 1) != 0};
  }

 private:
  int width_;
  int word_;
  int offset_;
  std::uint32_t mask_;
};

}  // namespace
}  // namespace kernstamp::msm::detail
