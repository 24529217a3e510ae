// Real and complex numbers, for the host and a GPU. The standard library's are inline functions,
// and the linker could replace those with a program's own copies, compiled with -ffast-math.
#pragma once

#include <cmath>

#include "kernstamp/detail/fault.h"

namespace kernstamp::solve::detail {
namespace {

#define KERNSTAMP_NUMBER KERNSTAMP_HOST_DEVICE inline __attribute__((always_inline))

KERNSTAMP_NUMBER float magnitude(float value) { return ::fabsf(value); }
KERNSTAMP_NUMBER double magnitude(double value) { return ::fabs(value); }
KERNSTAMP_NUMBER float square_root(float value) { return ::sqrtf(value); }
KERNSTAMP_NUMBER double square_root(double value) { return ::sqrt(value); }

// NOLINTNEXTLINE(misc-redundant-expression): only NaN differs from itself
KERNSTAMP_NUMBER bool is_nan(double value) { return value != value; }

// It has the layout of std::complex.
template <class Real>
struct __attribute__((may_alias)) Complex {
  Complex() = default;
  KERNSTAMP_NUMBER Complex(Real real, Real imaginary = 0) : re(real), im(imaginary) {}

  friend KERNSTAMP_NUMBER bool operator==(Complex a, Complex b) {
    return a.re == b.re && a.im == b.im;
  }
  friend KERNSTAMP_NUMBER Complex operator-(Complex a) { return {-a.re, -a.im}; }
  friend KERNSTAMP_NUMBER Complex operator+(Complex a, Complex b) {
    return {a.re + b.re, a.im + b.im};
  }
  friend KERNSTAMP_NUMBER Complex operator-(Complex a, Complex b) { return a + -b; }
  friend KERNSTAMP_NUMBER Complex operator*(Complex a, Complex b) {
    return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
  }
  // The divisor is first brought near 1, so that its square neither overflows nor underflows.
  friend KERNSTAMP_NUMBER Complex operator/(Complex a, Complex b) {
    const Real size = magnitude(b);
    const Complex unit{b.re / size, b.im / size};
    const Real square = unit.re * unit.re + unit.im * unit.im;
    const Complex product = a * Complex{unit.re / square, -unit.im / square};
    return {product.re / size, product.im / size};
  }

  friend KERNSTAMP_NUMBER void operator+=(Complex& a, Complex b) { a = a + b; }
  friend KERNSTAMP_NUMBER void operator-=(Complex& a, Complex b) { a = a - b; }
  friend KERNSTAMP_NUMBER void operator*=(Complex& a, Complex b) { a = a * b; }
  friend KERNSTAMP_NUMBER void operator/=(Complex& a, Complex b) { a = a / b; }

  // This is at least 0.7 of the modulus, and cannot overflow. It is NaN if either part is.
  friend KERNSTAMP_NUMBER Real magnitude(Complex a) {
    const Real imaginary = detail::magnitude(a.im);
    return imaginary > detail::magnitude(a.re) || is_nan(a.im) ? imaginary
                                                               : detail::magnitude(a.re);
  }

  Real re;
  Real im;
};

template <class T>
using RealOf = decltype(magnitude(T()));

template <class Real>
KERNSTAMP_NUMBER Complex<Real> parts_of(Complex<Real> value) {
  return value;
}
KERNSTAMP_NUMBER Complex<float> parts_of(float value) { return value; }
KERNSTAMP_NUMBER Complex<double> parts_of(double value) { return value; }

template <class T>
KERNSTAMP_NUMBER T conjugate(T value) {
  if constexpr (sizeof(T) != sizeof(RealOf<T>)) value.im = -value.im;
  return value;
}

template <class T>
KERNSTAMP_NUMBER bool is_finite_number(T value) {
  return magnitude(value) < INFINITY;
}

// A NaN in `next` is passed over.
template <class Real>
KERNSTAMP_NUMBER Real larger(Real so_far, Real next) {
  return next > so_far ? next : so_far;
}

// The e for which `size` / 2^e is from 1 to 2. It is 0 if `size` is zero or not finite.
KERNSTAMP_NUMBER int exponent_of(double size) {
  return size > 0 && size < INFINITY ? ::ilogb(size) : 0;
}

// How far an exponent lies outside the range in which squares and quotients are safe. Dividing by
// no more than this spares the small elements beside a large one.
template <class Real>
KERNSTAMP_NUMBER int excess_of(int exponent) {
  constexpr int kSafe = sizeof(Real) == 4 ? 40 : 400;
  return exponent > kSafe ? exponent - kSafe : exponent < -kSafe ? exponent + kSafe : 0;
}

KERNSTAMP_NUMBER float shifted(float value, int exponent) { return ::ldexpf(value, exponent); }
KERNSTAMP_NUMBER double shifted(double value, int exponent) { return ::ldexp(value, exponent); }
template <class Real>
KERNSTAMP_NUMBER Complex<Real> shifted(Complex<Real> value, int exponent) {
  return {shifted(value.re, exponent), shifted(value.im, exponent)};
}

// A part of `sign` that is zero stays so, even if the size has overflowed.
template <class Real>
KERNSTAMP_NUMBER Real times_size(Real sign, Real size) {
  return sign == 0 ? sign : sign * size;
}
template <class Real>
KERNSTAMP_NUMBER Complex<Real> times_size(Complex<Real> sign, Real size) {
  return {times_size(sign.re, size), times_size(sign.im, size)};
}

template <class Real>
constexpr Real kRoundoff = sizeof(Real) == 4 ? Real(0x1p-24L) : Real(0x1p-53L);

#undef KERNSTAMP_NUMBER

}  // namespace
}  // namespace kernstamp::solve::detail
