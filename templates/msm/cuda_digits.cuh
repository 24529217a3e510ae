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
    skip(width);
    return digit;
  }

  // There are fewer than 32 bits.
  __device__ __forceinline__ void skip(int bits) {
    for (int i = 0; i + 1 < kWords; ++i)
      words_[i] = __funnelshift_r(words_[i], words_[i + 1], bits);
    words_[kWords - 1] >>= bits;
  }

 private:
  static constexpr int kWords = 2 * kScalarLimbs;

  std::uint32_t words_[kWords] = {};
  std::uint32_t sign_ = 0;
};

constexpr unsigned kSortThreads = 512;
constexpr unsigned kTermsPerThread = 8;
constexpr unsigned kBlockTerms = kSortThreads * kTermsPerThread;
constexpr std::uint32_t kNoKey = UINT32_MAX;

// These are one digit of each of a thread's terms. A key is the magnitude less 1, or kNoKey for 0.
struct Digits {
  std::uint32_t keys[kTermsPerThread];
  std::uint32_t entries[kTermsPerThread];
};

// A block's terms whose scalars have more than one digit can wait here. No more than kFew wait
// when it takes new terms, and no more than kFew of those join them.
struct LongTerms {
  static constexpr unsigned kFew = kBlockTerms / 2 - kLanes;  // A block's memory ends at 64 KiB.

  std::uint32_t terms[2 * kFew];
  std::uint32_t count;
};

// A block keeps the scalars of kBlockTerms terms in its registers.
template <class Fr>
class BlockTerms {
 public:
  // `term(i)` gives the block's term i, or a number past the last term.
  template <class Term>
  __device__ __forceinline__ BlockTerms(const Terms& all, const Term& term) {
    Scalar scalars[kTermsPerThread];
#pragma unroll
    for (unsigned i = 0; i < kTermsPerThread; ++i) {
      terms_[i] = term(i * kSortThreads + threadIdx.x);
      scalars[i] = load<Scalar>(all.scalars, terms_[i] < all.count ? terms_[i] : 0);
    }
#pragma unroll
    for (unsigned i = 0; i < kTermsPerThread; ++i) {
      if (terms_[i] < all.count) streams_[i] = DigitStream(fold_scalar<Fr>(scalars[i], all.form));
    }
  }

  __device__ __forceinline__ void skip(int bits) {
#pragma unroll 1
    for (; bits > 0; bits -= 31) {
#pragma unroll
      for (DigitStream& stream : streams_) stream.skip(min(bits, 31));
    }
  }

  // `first_base` is the position of the copy of base 0 that these digits multiply.
  __device__ __forceinline__ Digits next(int width, std::uint32_t first_base) {
    Digits digits;
#pragma unroll
    for (unsigned i = 0; i < kTermsPerThread; ++i) {
      const Digit digit = streams_[i].next(width);
      digits.keys[i] = digit.magnitude - 1;
      digits.entries[i] = (first_base + terms_[i]) << 1 | (digit.negative ? 1 : 0);
    }
    return digits;
  }

  [[nodiscard]] __device__ __forceinline__ unsigned unfinished() const {
    unsigned count = 0;
#pragma unroll
    for (const DigitStream& stream : streams_) count += stream.has_more() ? 1 : 0;
    return count;
  }

  // The whole block leaves its unfinished terms after the `before` that wait, if they are few.
  __device__ __forceinline__ bool leave_unfinished(LongTerms& waiting, std::uint32_t before) const {
    std::uint32_t place = reserve(&waiting.count, unfinished());
    if (__syncthreads_or(place + unfinished() > before + LongTerms::kFew ? 1 : 0) != 0) {
      if (threadIdx.x == 0) waiting.count = before;
      return false;
    }
#pragma unroll
    for (unsigned i = 0; i < kTermsPerThread; ++i) {
      if (streams_[i].has_more()) waiting.terms[place++] = terms_[i];
    }
    return true;
  }

 private:
  std::uint32_t terms_[kTermsPerThread];
  DigitStream streams_[kTermsPerThread];
};

// Whole blocks call `visit(window, digits)`, until the grid has seen each digit that is not zero.
// Where there are few terms, the rows of the grid share out their digits.
//
// One long scalar would keep a whole block in its loop. So unless most are long, the block takes
// only the lowest digits, and comes back to the long scalars when it has gathered enough.
template <class Fr, class Visit>
__device__ __forceinline__ void for_each_digit(const Terms& all, const Windows& windows,
                                               const Visit& visit) {
  __shared__ LongTerms waiting;
  const unsigned digits = windows.copies * windows.count;
  const auto lowest = static_cast<int>(blockIdx.y * digits / gridDim.y);
  const auto end = static_cast<int>((blockIdx.y + 1) * digits / gridDim.y);
  if (threadIdx.x == 0) waiting.count = 0;
  for (std::uint32_t first = blockIdx.x * kBlockTerms;;) {
    __syncthreads();
    const std::uint32_t count = waiting.count;
    const bool resumes = count > LongTerms::kFew || first >= all.count;
    if (resumes && count == 0) return;
    BlockTerms<Fr> terms(all, [&](unsigned i) {
      return !resumes ? first + i : i < count ? waiting.terms[i] : UINT32_MAX;
    });
    if (!resumes) first += gridDim.x * kBlockTerms;
    __syncthreads();
    if (resumes && threadIdx.x == 0) waiting.count = 0;

    int digit = resumes ? lowest + 1 : lowest;
    int copy = digit / windows.count;
    int window = digit % windows.count;
    terms.skip(copy * windows.shift + window * windows.bits);
    for (;; ++digit) {
      const auto first_base = static_cast<std::uint32_t>(copy * all.stride);
      visit(window, terms.next(width_of(windows, window), first_base));
      if (digit + 1 == end) break;
      if (digit == lowest && terms.leave_unfinished(waiting, count)) break;
      // Short scalars end early, but asking after each digit would slow the others.
      if (digit % 4 == 0 && __syncthreads_or(terms.unfinished() != 0 ? 1 : 0) == 0) break;
      if (++window == windows.count) {
        window = 0;
        ++copy;
      }
    }
  }
}

}  // namespace
}  // namespace kernstamp::msm::detail
