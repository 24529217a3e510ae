// The host and the device share this group law of y^2 = x^3 + b. It handles every case: equal
// points, opposite points and infinity.
#pragma once

#include "templates/msm/limbs.h"

namespace kernstamp::msm::detail {
namespace {

// (0, 0) is on no such curve, and stands for infinity.
template <class F>
struct Affine {
  typename F::Element x, y;
};

// This stands for the point (x / zz, y / zzz), where zz^3 = zzz^2. Infinity has zz = 0.
template <class F>
struct Xyzz {
  typename F::Element x, y, zz, zzz;
};

// This stands for a point or its opposite. A null point is infinity.
template <class F>
struct SignedPoint {
  const Affine<F>* point;
  bool negated;
};

template <class F>
KERNSTAMP_MSM_INLINE bool is_infinity(const Affine<F>& p) {
  return is_zero(p.x) && is_zero(p.y);
}

template <class F>
KERNSTAMP_MSM_INLINE bool is_infinity(const Xyzz<F>& p) {
  return is_zero(p.zz);
}

// The point passes by value, so that a GPU caller's stays in registers.
template <class F>
KERNSTAMP_MSM_CALLED Xyzz<F> doubled(Xyzz<F> p) {
  if (is_infinity(p)) return p;
  typename F::Element u, v, w, s, m;
  F::add(u, p.y, p.y);
  F::sqr(v, u);
  F::sqr(m, p.x);
  F::mul(w, u, v);
  F::mul(s, p.x, v);
  F::add(u, m, m);
  F::add(m, m, u);
  F::mul(p.zz, p.zz, v);
  F::sqr(p.x, m);
  F::mul(p.zzz, p.zzz, w);
  F::sub(p.x, p.x, s);
  F::sub(p.x, p.x, s);
  F::sub(s, s, p.x);
  negate<F>(w, w);
  F::mul_add(p.y, m, s, w, p.y);
  return p;
}

template <class F>
KERNSTAMP_MSM_INLINE void double_times(Xyzz<F>& p, int times) {
  for (int i = 0; i < times; ++i) p = doubled(p);
}

// Adds to p the point (x, y), which is over the same denominators as p.
template <class F>
KERNSTAMP_MSM_INLINE void add_alike(Xyzz<F>& p, typename F::Element& x, typename F::Element& y) {
  F::sub(x, x, p.x);
  F::sub(y, y, p.y);
  if (is_zero(x)) [[unlikely]] {
    p = is_zero(y) ? doubled(p) : Xyzz<F>{};
    return;
  }
  typename F::Element square;
  F::sqr(square, x);
  F::mul(x, x, square);
  F::mul(p.zz, p.zz, square);
  F::mul(square, p.x, square);
  F::mul(p.zzz, p.zzz, x);
  F::sqr(p.x, y);
  F::sub(p.x, p.x, x);
  F::sub(p.x, p.x, square);
  F::sub(p.x, p.x, square);
  F::sub(square, square, p.x);
  negate<F>(x, x);
  F::mul_add(p.y, y, square, x, p.y);
}

template <class F>
KERNSTAMP_MSM_FORMULA void add_to(Xyzz<F>& p, const Affine<F>& q) {
  if (is_infinity(q)) return;
  if (is_infinity(p)) {
    p = {q.x, q.y, F::one(), F::one()};
    return;
  }
  typename F::Element x, y;
  F::mul(x, q.x, p.zz);
  F::mul(y, q.y, p.zzz);
  add_alike(p, x, y);
}

// q is another object than p.
template <class F>
KERNSTAMP_MSM_FORMULA void add_to(Xyzz<F>& p, const Xyzz<F>& q) {
  if (is_infinity(q)) return;
  if (is_infinity(p)) {
    p = q;
    return;
  }
  typename F::Element x, y;
  F::mul(x, q.x, p.zz);
  F::mul(p.x, p.x, q.zz);
  F::mul(p.zz, p.zz, q.zz);
  F::mul(y, q.y, p.zzz);
  F::mul(p.y, p.y, q.zzz);
  F::mul(p.zzz, p.zzz, q.zzz);
  add_alike(p, x, y);
}

// The tangent at (x, y) has the slope 3 x^2 / 2 y.
template <class F>
KERNSTAMP_MSM_INLINE void tangent_rise(typename F::Element& rise, const typename F::Element& x) {
  typename F::Element twice;
  F::sqr(rise, x);
  F::add(twice, rise, rise);
  F::add(rise, rise, twice);
}

// Returns the sum of p and the point with the other x, on the line of this slope.
template <class F>
KERNSTAMP_MSM_INLINE Affine<F> along_slope(const Affine<F>& p, const typename F::Element& other_x,
                                           const typename F::Element& slope) {
  Affine<F> sum;
  F::sqr(sum.x, slope);
  F::sub(sum.x, sum.x, p.x);
  F::sub(sum.x, sum.x, other_x);
  F::sub(sum.y, p.x, sum.x);
  F::mul(sum.y, sum.y, slope);
  F::sub(sum.y, sum.y, p.y);
  return sum;
}

// `inverse` is 1 / p.zzz, or zero for infinity.
template <class F>
KERNSTAMP_MSM_CALLED Affine<F> to_affine(const Xyzz<F>& p, const typename F::Element& inverse) {
  Affine<F> out;
  F::mul(out.x, p.zz, inverse);
  F::sqr(out.x, out.x);
  F::mul(out.x, out.x, p.x);
  F::mul(out.y, p.y, inverse);
  return out;
}

}  // namespace
}  // namespace kernstamp::msm::detail
