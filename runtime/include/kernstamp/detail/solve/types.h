// What follows from a solver's Problem, for host code.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/solve/numbers.h"
#include "kernstamp/solve.h"

namespace kernstamp::solve::detail {

inline bool is_complex(Type type) { return type == Type::c64 || type == Type::c128; }

inline Type real_type(Type type) {
  return type == Type::f32 || type == Type::c64 ? Type::f32 : Type::f64;
}

inline std::size_t element_bytes(Type type) {
  return std::size_t{real_type(type) == Type::f32 ? 4U : 8U} * (is_complex(type) ? 2 : 1);
}

inline std::int64_t rows_of(const Problem& problem) {
  return problem.rows != 0 ? problem.rows : problem.n;
}

inline bool is_spectral(Method method) { return method == Method::eigh || method == Method::svd; }

// Moves to a later element. A null array stays null.
inline void advance(void*& data, std::int64_t elements, std::size_t bytes) {
  if (data != nullptr) data = static_cast<std::byte*>(data) + elements * bytes;
}

// Returns `visit(T())`.
template <class Visit>
auto with_type(Type type, const Visit& visit) {
  if (type == Type::f32) return visit(float());
  if (type == Type::f64) return visit(double());
  if (type == Type::c64) return visit(std::complex<float>());
  return visit(std::complex<double>());
}

// The same, with the complex numbers of numbers.h. Code that computes uses these.
template <class Visit>
static auto with_number(Type type, const Visit& visit) {
  if (type == Type::f32) return visit(float());
  if (type == Type::f64) return visit(double());
  if (type == Type::c64) return visit(Complex<float>());
  return visit(Complex<double>());
}

}  // namespace kernstamp::solve::detail
