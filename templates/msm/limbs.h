// Generated fields are built from these long integers. All that a kernel includes but call.h and
// forms.h has internal linkage and calls no library function, since AVX2 sources include it.
//
// A generated field F has kLimbs, kInverse (-1 / modulus in one word), and the constants modulus(),
// half() (of the modulus, rounded down), and one() and radix() in Montgomery form. Its add, sub,
// mul, sqr and mul_add (a b + c d) write their first argument, which may also be an input. Inputs
// and results are below the modulus, but the last argument of mul may be any integer.
#pragma once

#include <cstddef>
#include <cstdint>

#if defined(__CUDA_ARCH__)
#define KERNSTAMP_MSM_INLINE __host__ __device__ __forceinline__
#define KERNSTAMP_MSM_FORMULA __host__ __device__ __forceinline__
#define KERNSTAMP_MSM_CALLED __host__ __device__ __noinline__
#elif defined(__CUDACC__)
#define KERNSTAMP_MSM_INLINE __host__ __device__ __forceinline__
#define KERNSTAMP_MSM_FORMULA __host__ __device__ __attribute__((noinline))
#define KERNSTAMP_MSM_CALLED __host__ __device__ __attribute__((noinline))
#else
#define KERNSTAMP_MSM_INLINE __attribute__((always_inline)) inline
// A GPU must keep a point in registers, where a CPU gains only code.
#define KERNSTAMP_MSM_FORMULA __attribute__((noinline))
#define KERNSTAMP_MSM_CALLED __attribute__((noinline))
#endif

namespace kernstamp::msm::detail {
namespace {

using Wide = unsigned __int128;

// The lowest word comes first.
template <int N>
struct Limbs {
  std::uint64_t w[N];
};

KERNSTAMP_MSM_INLINE std::uint64_t add_word(std::uint64_t a, std::uint64_t b,
                                            std::uint64_t& carry) {
  const std::uint64_t partial = a + b;
  const std::uint64_t sum = partial + carry;
  carry = static_cast<std::uint64_t>(partial < a) | static_cast<std::uint64_t>(sum < partial);
  return sum;
}

KERNSTAMP_MSM_INLINE std::uint64_t subtract_word(std::uint64_t a, std::uint64_t b,
                                                 std::uint64_t& borrow) {
  const std::uint64_t partial = a - b;
  const std::uint64_t difference = partial - borrow;
  borrow = static_cast<std::uint64_t>(a < b) | static_cast<std::uint64_t>(partial < borrow);
  return difference;
}

// Returns the low word of a b + c + carry. The high word is the new carry.
KERNSTAMP_MSM_INLINE std::uint64_t multiply_word(std::uint64_t a, std::uint64_t b, std::uint64_t c,
                                                 std::uint64_t& carry) {
  const Wide product = static_cast<Wide>(a) * b;
  // GCC keeps these in registers, but not sums of 128 bits.
  auto low = static_cast<std::uint64_t>(product);
  auto high = static_cast<std::uint64_t>(product >> 64);
  low += c;
  high += low < c;
  low += carry;
  carry = high + (low < carry);
  return low;
}

template <int N>
KERNSTAMP_MSM_INLINE bool is_zero(const Limbs<N>& a) {
  std::uint64_t any = 0;
  for (int i = 0; i < N; ++i) any |= a.w[i];
  return any == 0;
}

template <int N>
KERNSTAMP_MSM_INLINE bool equal(const Limbs<N>& a, const Limbs<N>& b) {
  std::uint64_t differ = 0;
  for (int i = 0; i < N; ++i) differ |= a.w[i] ^ b.w[i];
  return differ == 0;
}

// Returns the borrow.
template <int N>
KERNSTAMP_MSM_INLINE bool subtract(Limbs<N>& out, const Limbs<N>& a, const Limbs<N>& b) {
  std::uint64_t borrow = 0;
  for (int i = 0; i < N; ++i) out.w[i] = subtract_word(a.w[i], b.w[i], borrow);
  return borrow != 0;
}

template <int N>
KERNSTAMP_MSM_INLINE bool less(const Limbs<N>& a, const Limbs<N>& b) {
  Limbs<N> difference;
  return subtract(difference, a, b);
}

template <int N>
KERNSTAMP_MSM_INLINE bool bit_of(const Limbs<N>& a, int position) {
  return (a.w[position / 64] >> (position % 64) & 1) != 0;
}

// Returns the 64 bits from this position up. Those past the end are zeros.
template <int N>
KERNSTAMP_MSM_INLINE std::uint64_t bits_from(const Limbs<N>& a, int position) {
  const int word = position / 64;
  const std::uint64_t low = word < N ? a.w[word] : 0;
  const std::uint64_t high = word + 1 < N ? a.w[word + 1] : 0;
  return low >> position % 64 | high << 1 << (63 - position % 64);
}

// Sets the bits of `bits` from this position up. Those past the end are dropped.
template <int N>
KERNSTAMP_MSM_INLINE void set_bits_from(Limbs<N>& a, int position, std::uint64_t bits) {
  const int word = position / 64;
  if (word < N) a.w[word] |= bits << position % 64;
  if (word + 1 < N) a.w[word + 1] |= bits >> 1 >> (63 - position % 64);
}

KERNSTAMP_MSM_INLINE std::uint64_t reverse_bytes(std::uint64_t word) {
  word = (word & 0x00ff00ff00ff00ff) << 8 | (word >> 8 & 0x00ff00ff00ff00ff);
  word = (word & 0x0000ffff0000ffff) << 16 | (word >> 16 & 0x0000ffff0000ffff);
  return word << 32 | word >> 32;
}

// Converts between little-endian and big-endian.
template <int N>
KERNSTAMP_MSM_INLINE Limbs<N> reversed(const Limbs<N>& a) {
  Limbs<N> out;
  for (int i = 0; i < N; ++i) out.w[i] = reverse_bytes(a.w[N - 1 - i]);
  return out;
}

// This is for the host, and for a value that spans at most two cache lines.
template <class T>
inline void prefetch(const T& value) {
  const char* bytes = reinterpret_cast<const char*>(&value);
  __builtin_prefetch(bytes);
  __builtin_prefetch(bytes + sizeof value - 1);
}

template <class F>
KERNSTAMP_MSM_INLINE void negate(typename F::Element& out, const typename F::Element& a) {
  F::sub(out, typename F::Element{}, a);
}

template <class F>
KERNSTAMP_MSM_CALLED typename F::Element power(const typename F::Element& base,
                                               const typename F::Element& exponent) {
  typename F::Element result = F::one();
  for (int bit = 64 * F::kLimbs - 1; bit >= 0; --bit) {
    F::sqr(result, result);
    if (bit_of(exponent, bit)) F::mul(result, result, base);
  }
  return result;
}

}  // namespace
}  // namespace kernstamp::msm::detail
