// Field arithmetic on eight elements at once, with AVX-512 IFMA. Each vector has one limb of 52
// bits of each element.
//
// These limbs hold W = 2^kExcess R, where R is the radix of the field's Montgomery form. A product
// is divided by W. That is at least 16 moduli, so factors may be a few moduli large and no product
// needs a final subtraction.
#pragma once

#include "templates/msm/limbs.h"
#include "templates/simd/avx512.h"

#define KERNSTAMP_MSM_UNROLL _Pragma("GCC unroll 16")

namespace kernstamp::msm::detail {
namespace {

// The generator prints Narrow, with the field's constants in 52-bit limbs.
template <class F, class Narrow>
struct IfmaField {
  static constexpr int kBits = 52;
  static constexpr int kLanes = 8;
  static constexpr int kLimbs = Narrow::kLimbs;
  static constexpr int kExcess = kBits * kLimbs - 64 * F::kLimbs;
  static constexpr long long kMask = (1LL << kBits) - 1;

  // A limb is signed, and may be longer than 52 bits until it has been carried.
  struct Elements {
    __m512i limb[kLimbs];
  };

  // Products are made two vectors at a time, since each is one chain of dependent instructions.
  static constexpr int kVectors = 2;
  using Block = Elements[kVectors];

  static KERNSTAMP_MSM_INLINE Elements constant(const long long (&limbs)[kLimbs], int times = 1) {
    return each([&](int i) { return _mm512_set1_epi64(limbs[i] * times); });
  }
  static KERNSTAMP_MSM_INLINE Elements moduli(int times) {
    return constant(Narrow::kModulus, times);
  }

  friend KERNSTAMP_MSM_INLINE Elements operator+(const Elements& a, const Elements& b) {
    return each([&](int i) { return a.limb[i] + b.limb[i]; });
  }
  friend KERNSTAMP_MSM_INLINE Elements operator-(const Elements& a, const Elements& b) {
    return each([&](int i) { return a.limb[i] - b.limb[i]; });
  }

  static KERNSTAMP_MSM_INLINE Elements choose(__mmask8 lanes, const Elements& there,
                                              const Elements& elsewhere) {
    return each(
        [&](int i) { return _mm512_mask_mov_epi64(elsewhere.limb[i], lanes, there.limb[i]); });
  }

  static KERNSTAMP_MSM_INLINE __mmask8 same_limbs(const Elements& a, const Elements& b) {
    __m512i differ = {};
    KERNSTAMP_MSM_UNROLL
    for (int i = 0; i < kLimbs; ++i) differ |= a.limb[i] ^ b.limb[i];
    return _mm512_testn_epi64_mask(differ, differ);
  }

  // This leaves 52 bits in each limb, and the sign in the last.
  static KERNSTAMP_MSM_INLINE Elements carried(Elements a) {
    KERNSTAMP_MSM_UNROLL
    for (int i = 0; i + 1 < kLimbs; ++i) {
      a.limb[i + 1] += a.limb[i] >> kBits;
      a.limb[i] &= kMask;
    }
    return a;
  }

  // Takes a number between -2p and 2p to its residue.
  static KERNSTAMP_MSM_INLINE Elements reduced(const Elements& a) {
    const Elements centred = a + choose(negative(a), moduli(1), moduli(-1));
    return carried(choose(negative(centred), centred + moduli(1), centred));
  }

  // out = a b / W, which is below p + a b / W. The factors are carried and not negative.
  __attribute__((noinline)) static void multiply(Block& out, const Block& a, const Block& b) {
    __m512i sums[kVectors][2 * kLimbs] = {};
    KERNSTAMP_MSM_UNROLL
    for (int i = 0; i < kLimbs; ++i) {
      KERNSTAMP_MSM_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        KERNSTAMP_MSM_UNROLL
        for (int j = 0; j < kLimbs; ++j) add_product(sums[v] + i + j, a[v].limb[j], b[v].limb[i]);
        clear_limb(sums[v] + i);
      }
    }
    KERNSTAMP_MSM_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      out[v] = carried(each([&](int i) { return sums[v][kLimbs + i]; }));
    }
  }

  // Returns a / 2^kExcess modulo p, which takes x W to Montgomery form. `a` is carried.
  static KERNSTAMP_MSM_INLINE Elements to_montgomery(const Elements& a) {
    __m512i sums[kLimbs + 1] = {};
    KERNSTAMP_MSM_UNROLL
    for (int i = 0; i < kLimbs; ++i) sums[i] = a.limb[i];
    add_moduli(sums, clearing(sums[0]) & ((1LL << kExcess) - 1));
    return each(
        [&](int i) { return (sums[i] >> kExcess) + (sums[i + 1] << (kBits - kExcess) & kMask); });
  }

  // `words` has one word of 64 bits of each element in each vector.
  static KERNSTAMP_MSM_INLINE Elements from_words(const __m512i* words) {
    return each([&](int i) {
      const int word = i * kBits / 64;
      const int offset = i * kBits % 64;
      __m512i limb = _mm512_srli_epi64(words[word], offset);
      if (offset + kBits > 64 && word + 1 < F::kLimbs) limb |= words[word + 1] << (64 - offset);
      return limb & kMask;
    });
  }

  // The elements are reduced.
  static KERNSTAMP_MSM_INLINE void to_words(__m512i* words, const Elements& a) {
    KERNSTAMP_MSM_UNROLL
    for (int word = 0; word < F::kLimbs; ++word) {
      const int i = word * 64 / kBits;
      const int offset = word * 64 % kBits;
      words[word] = a.limb[i] >> offset | a.limb[i + 1] << (kBits - offset);
      if (2 * kBits - offset < 64) words[word] |= a.limb[i + 2] << (2 * kBits - offset);
    }
  }

 private:
  template <class Limb>
  static KERNSTAMP_MSM_INLINE Elements each(const Limb& limb) {
    Elements out;
    KERNSTAMP_MSM_UNROLL
    for (int i = 0; i < kLimbs; ++i) out.limb[i] = limb(i);
    return out;
  }

  static KERNSTAMP_MSM_INLINE __mmask8 negative(const Elements& a) {
    return _mm512_movepi64_mask(carried(a).limb[kLimbs - 1]);
  }

  // The target's flags leave IFMA out, so that no other kernel can come to need it.
  static KERNSTAMP_MSM_INLINE void add_low(__m512i& sum, __m512i a, __m512i b) {
    __asm__("vpmadd52luq %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
  }
  static KERNSTAMP_MSM_INLINE void add_product(__m512i* sums, __m512i a, __m512i b) {
    add_low(sums[0], a, b);
    __asm__("vpmadd52huq %2, %1, %0" : "+v"(sums[1]) : "v"(a), "v"(b));
  }

  // Returns the multiple of the modulus that makes the limb's 52 bits zero.
  static KERNSTAMP_MSM_INLINE __m512i clearing(__m512i limb) {
    __m512i multiple = {};
    add_low(multiple, limb, _mm512_set1_epi64(F::kInverse & kMask));
    return multiple;
  }

  static KERNSTAMP_MSM_INLINE void add_moduli(__m512i* sums, __m512i multiple) {
    KERNSTAMP_MSM_UNROLL
    for (int j = 0; j < kLimbs; ++j) {
      add_product(sums + j, multiple, _mm512_set1_epi64(Narrow::kModulus[j]));
    }
  }

  static KERNSTAMP_MSM_INLINE void clear_limb(__m512i* sums) {
    add_moduli(sums, clearing(sums[0]));
    sums[1] += sums[0] >> kBits;
  }
};

}  // namespace
}  // namespace kernstamp::msm::detail
