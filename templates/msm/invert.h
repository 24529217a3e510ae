// The host inverts field elements by Bernstein and Yang's division steps, 62 at a time. Its time
// depends on the value.
#pragma once

#include "templates/msm/limbs.h"

namespace kernstamp::msm::detail {
namespace {

template <class F>
class Inverter {
 public:
  using Element = typename F::Element;

  // Zero gives zero.
  __attribute__((noinline)) static Element invert(const Element& a) {
    // Throughout, f R^2 = d a and g R^2 = e a modulo p. When g reaches 0, f is 1 or -1.
    const Signed p = widen(F::modulus());
    Signed f = p;
    Signed g = widen(a);
    Signed d = {};
    Signed e = widen(F::radix());
    for (std::int64_t delta = 1; !is_all_zero(g);) {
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
  static constexpr int kBits = 62;
  static constexpr int kCount = F::kLimbs + 1;
  static constexpr std::int64_t kMask = (std::int64_t{1} << kBits) - 1;
  using Sum = __int128;

  // Each word has kBits bits, and the last has the sign.
  struct Signed {
    std::int64_t w[kCount];
  };

  // 2^kBits (f, g) becomes (u f + v g, q f + r g).
  struct Matrix {
    std::int64_t u, v, q, r;
  };

  static Matrix steps(std::int64_t& delta, std::uint64_t f, std::uint64_t g) {
    Matrix m = {1, 0, 0, 1};
    for (int left = kBits;;) {
      const int zeros = __builtin_ctzll(g | std::uint64_t{1} << left);
      g >>= zeros;
      m.u <<= zeros;
      m.v <<= zeros;
      delta += zeros;
      left -= zeros;
      if (left == 0) return m;
      if (delta > 0) {
        delta = -delta;
        m = {m.q, m.r, -m.u, -m.v};
        const std::uint64_t old_f = f;
        f = g;
        g = -old_f;
      }
      // Until the next swap, steps only add multiples of f. f (2 - f^2) is 1 / f in six bits.
      std::int64_t bits = left < 6 ? left : 6;
      if (1 - delta < bits) bits = 1 - delta;
      const auto times = static_cast<std::int64_t>(g * f * (f * f - 2) & ((1U << bits) - 1));
      g += f * times;
      m.q += m.u * times;
      m.r += m.v * times;
    }
  }

  // Returns the multiple of p, nearest to zero, that makes x a + y b divisible by 2^kBits.
  static std::int64_t clearing(std::uint64_t x, const Signed& a, std::uint64_t y, const Signed& b) {
    const std::uint64_t multiple = (x * a.w[0] + y * b.w[0]) * F::kInverse;
    return static_cast<std::int64_t>(multiple << (64 - kBits)) >> (64 - kBits);
  }

  // Returns (x a + y b + z p) / 2^kBits, which is exact.
  static Signed combine(std::int64_t x, const Signed& a, std::int64_t y, const Signed& b,
                        std::int64_t z, const Signed& p) {
    Signed out;
    Sum sum = 0;
    for (int i = 0; i < kCount; ++i) {
      sum += Sum{x} * a.w[i] + Sum{y} * b.w[i] + Sum{z} * p.w[i];
      if (i != 0) out.w[i - 1] = static_cast<std::int64_t>(sum) & kMask;
      sum >>= kBits;
    }
    out.w[kCount - 1] = static_cast<std::int64_t>(sum);
    return out;
  }

  static Signed plus(Signed a, std::int64_t sign, const Signed& b) {
    for (int i = 0; i < kCount; ++i) a.w[i] += sign * b.w[i];
    for (int i = 0; i + 1 < kCount; ++i) {
      a.w[i + 1] += a.w[i] >> kBits;
      a.w[i] &= kMask;
    }
    return a;
  }

  static bool is_negative(const Signed& a) { return a.w[kCount - 1] < 0; }

  static bool is_all_zero(const Signed& a) {
    std::int64_t any = 0;
    for (const std::int64_t word : a.w) any |= word;
    return any == 0;
  }

  static Signed widen(const Element& a) {
    Signed out;
    for (int i = 0; i < kCount; ++i) {
      const std::uint64_t own = i < F::kLimbs ? a.w[i] << (2 * i) : 0;
      const std::uint64_t below = i > 0 ? a.w[i - 1] >> (64 - 2 * i) : 0;
      out.w[i] = static_cast<std::int64_t>(own | below) & kMask;
    }
    return out;
  }

  static Element narrow(const Signed& a) {
    Element out;
    for (int i = 0; i < F::kLimbs; ++i) {
      out.w[i] = a.w[i] >> (2 * i) | static_cast<std::uint64_t>(a.w[i + 1]) << (kBits - 2 * i);
    }
    return out;
  }
};

}  // namespace
}  // namespace kernstamp::msm::detail
