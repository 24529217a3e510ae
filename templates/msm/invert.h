// Inverts field elements by Bernstein and Yang's division steps, nearly a word of them at a time.
// Its time depends on the value.
#pragma once

#include <type_traits>

#include "templates/msm/limbs.h"

namespace kernstamp::msm::detail {
namespace {

// A GPU multiplies words of 32 bits.
#ifdef __CUDA_ARCH__
using InverterWord = std::int32_t;
#else
using InverterWord = std::int64_t;
#endif

template <class F, class Word = InverterWord>
class Inverter {
 public:
  using Element = typename F::Element;

  // Zero gives zero.
  static KERNSTAMP_MSM_CALLED Element invert(Element a) {
    // Throughout, f R^2 = d a and g R^2 = e a modulo p. When g reaches 0, f is 1 or -1.
    const Signed p = widen(F::modulus());
    Signed f = p;
    Signed g = widen(a);
    Signed d = {};
    Signed e = widen(F::radix());
    for (Word delta = 1; !is_all_zero(g);) {
      const Matrix m = steps(delta, f.w[0], g.w[0]);
      const Signed next_f = combine(m.u, f, m.v, g, 0, p);
      g = combine(m.q, f, m.r, g, 0, p);
      f = next_f;
      const Signed next_d = combine(m.u, d, m.v, e, clearing(m.u, d, m.v, e), p);
      e = combine(m.q, d, m.r, e, clearing(m.q, d, m.r, e), p);
      d = next_d;
    }
    // Each round has let d grow by at most half of p.
    if (is_negative(f)) d = plus({}, -1, d);
    while (!is_negative(d)) d = plus(d, -1, p);
    while (is_negative(d)) d = plus(d, 1, p);
    return narrow(d);
  }

 private:
  using Unsigned = std::make_unsigned_t<Word>;
  using Sum = std::conditional_t<sizeof(Word) == 8, __int128, std::int64_t>;
  static constexpr int kBits = 8 * sizeof(Word) - 2;
  // The last word has room for d and e, which stay below 2^5 moduli.
  static constexpr int kCount = 64 * F::kLimbs / kBits + 1;
  static constexpr Word kMask = (Word{1} << kBits) - 1;

  // Each word has kBits bits, and the last has the sign.
  struct Signed {
    Word w[kCount];
  };

  // 2^kBits (f, g) becomes (u f + v g, q f + r g).
  struct Matrix {
    Word u, v, q, r;
  };

  static KERNSTAMP_MSM_INLINE int trailing_zeros(Unsigned word) {
#ifdef __CUDA_ARCH__
    return __ffs(static_cast<int>(word)) - 1;
#else
    return __builtin_ctzll(word);
#endif
  }

  static KERNSTAMP_MSM_INLINE Matrix steps(Word& delta, Unsigned f, Unsigned g) {
    Matrix m = {1, 0, 0, 1};
    for (int left = kBits;;) {
      const int zeros = trailing_zeros(g | Unsigned{1} << left);
      g >>= zeros;
      m.u <<= zeros;
      m.v <<= zeros;
      delta += zeros;
      left -= zeros;
      if (left == 0) return m;
      if (delta > 0) {
        delta = -delta;
        m = {m.q, m.r, -m.u, -m.v};
        const Unsigned old_f = f;
        f = g;
        g = -old_f;
      }
      // Until the next swap, steps only add multiples of f. f (2 - f^2) is 1 / f in six bits.
      Word bits = left < 6 ? left : 6;
      if (1 - delta < bits) bits = 1 - delta;
      const auto times = static_cast<Word>(g * f * (f * f - 2) & ((1U << bits) - 1));
      g += f * times;
      m.q += m.u * times;
      m.r += m.v * times;
    }
  }

  // Returns the multiple of p, nearest to zero, that makes x a + y b divisible by 2^kBits.
  static KERNSTAMP_MSM_INLINE Word clearing(Unsigned x, const Signed& a, Unsigned y,
                                            const Signed& b) {
    const Unsigned multiple = (x * a.w[0] + y * b.w[0]) * static_cast<Unsigned>(F::kInverse);
    return static_cast<Word>(multiple << 2) >> 2;
  }

  // Returns (x a + y b + z p) / 2^kBits, which is exact.
  static KERNSTAMP_MSM_INLINE Signed combine(Word x, const Signed& a, Word y, const Signed& b,
                                             Word z, const Signed& p) {
    Signed out;
    Sum sum = 0;
    for (int i = 0; i < kCount; ++i) {
      sum += Sum{x} * a.w[i] + Sum{y} * b.w[i] + Sum{z} * p.w[i];
      if (i != 0) out.w[i - 1] = static_cast<Word>(sum) & kMask;
      sum >>= kBits;
    }
    out.w[kCount - 1] = static_cast<Word>(sum);
    return out;
  }

  static KERNSTAMP_MSM_INLINE Signed plus(Signed a, Word sign, const Signed& b) {
    for (int i = 0; i < kCount; ++i) a.w[i] += sign * b.w[i];
    for (int i = 0; i + 1 < kCount; ++i) {
      a.w[i + 1] += a.w[i] >> kBits;
      a.w[i] &= kMask;
    }
    return a;
  }

  static KERNSTAMP_MSM_INLINE bool is_negative(const Signed& a) { return a.w[kCount - 1] < 0; }

  static KERNSTAMP_MSM_INLINE bool is_all_zero(const Signed& a) {
    Word any = 0;
    for (const Word word : a.w) any |= word;
    return any == 0;
  }

  static KERNSTAMP_MSM_INLINE Signed widen(const Element& a) {
    Signed out;
    for (int i = 0; i < kCount; ++i) out.w[i] = static_cast<Word>(bits_from(a, i * kBits)) & kMask;
    return out;
  }

  static KERNSTAMP_MSM_INLINE Element narrow(const Signed& a) {
    Element out = {};
    for (int i = 0; i < kCount; ++i) set_bits_from(out, i * kBits, a.w[i]);
    return out;
  }
};

}  // namespace
}  // namespace kernstamp::msm::detail
