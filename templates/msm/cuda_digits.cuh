// The GPU reads scalars here: a sample for their lengths, and all of them for their digits.
#pragma once

#include "templates/msm/cuda_memory.cuh"
#include "templates/msm/digits.h"

namespace kernstamp::msm::detail {
namespace {

// The places are hashed, since a witness repeats with the period of its gates.
KERNSTAMP_MSM_INLINE std::size_t surveyed_place(const SurveyCall& call, std::size_t i) {
  std::uint64_t hash = (i + 1) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 29) * 0xbf58476d1ce4e5b9;
  return i * call.vectors / kSurveyedScalars * call.pitch + ((hash >> 32) * call.count >> 32);
}

template <class Fr>
KERNSTAMP_MSM_INLINE std::uint8_t folded_length(const Scalar& scalar, ScalarForm form) {
  const Scalar folded = fold_scalar<Fr>(scalar, form);
  std::uint64_t top = 0;
  int length = 0;
  for (int i = 0; i < kScalarLimbs; ++i) {
    if (folded.w[i] == 0) continue;
    top = folded.w[i];
    length = 64 * i;
  }
  // The lowest bit is the sign, so the length is the position of the highest.
  for (int step = 32; step != 0; step /= 2) {
    if (top >> step == 0) continue;
    top >>= step;
    length += step;
  }
  return static_cast<std::uint8_t>(length);
}

template <class Fr>
__global__ void __launch_bounds__(kThreads) survey_kernel(SurveyCall call) {
  const std::size_t i = thread_number();
  call.lengths[i] =
      folded_length<Fr>(load<Scalar>(call.scalars, surveyed_place(call, i)), call.form);
}

// Gives a scalar's digits from the lowest up. It shifts the scalar, as registers have no index.
class DigitStream {
 public:
  DigitStream() = default;

  __device__ __forceinline__ explicit DigitStream(const Scalar& folded) {
    memcpy(words_, &folded, sizeof folded);
    sign_ = words_[0] & 1;
    words_[0] ^= sign_;
  }

  [[nodiscard]] __device__ __forceinline__ bool has_more() const {
    std::uint32_t any = 0;
    for (const std::uint32_t word : words_) any |= word;
    return any != 0;
  }

  __device__ __forceinline__ Digit next(int width) {
    const Digit digit = booth_digit(words_[0] & ((2U << width) - 1), width, sign_);
    for (int i = 0; i + 1 < kWords; ++i)
      words_[i] = __funnelshift_r(words_[i], words_[i + 1], width);
    words_[kWords - 1] >>= width;
    return digit;
  }

 private:
  static constexpr int kWords = 2 * kScalarLimbs;

  std::uint32_t words_[kWords] = {};
  std::uint32_t sign_ = 0;
};

// Past the last term, the stream has no digits.
template <class Fr>
__device__ __forceinline__ DigitStream digits_of(const Terms& terms, std::size_t i) {
  if (i >= terms.count) return {};
  return DigitStream(fold_scalar<Fr>(load<Scalar>(terms.scalars, i), terms.form));
}

// Walks over the windows of each piece of a scalar, in the order of a DigitStream.
struct DigitPlace {
  int copy = 0;
  int window = 0;

  __device__ __forceinline__ void advance(const Windows& windows) {
    if (++window < windows.count) return;
    window = 0;
    ++copy;
  }
};

}  // namespace
}  // namespace kernstamp::msm::detail
