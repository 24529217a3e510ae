// Draws matrices to test solvers on, and measures a result's error, in extended precision.
#pragma once

#include <complex>
#include <cstdint>
#include <random>
#include <vector>

#include "kernstamp/solve.h"

namespace kernstamp::solve::checking {

using Wide = std::complex<long double>;

// Its elements are exact in the type under test.
struct Matrix {
  Matrix(std::size_t row_count, std::size_t column_count)
      : rows(row_count), columns(column_count), elements(row_count * column_count) {}

  Wide& operator()(std::size_t i, std::size_t j) { return elements[i * columns + j]; }
  const Wide& operator()(std::size_t i, std::size_t j) const { return elements[i * columns + j]; }

  std::size_t rows;
  std::size_t columns;
  std::vector<Wide> elements;
};

using Batch = std::vector<Matrix>;

enum class Kind : std::uint8_t {
  random,
  badly_scaled,     // rows and columns, over 12 orders of magnitude
  ill_conditioned,  // close to a matrix of half the rank
  pivot_forcing,    // a tiny or zero diagonal; for Cholesky, a falling one
};
inline constexpr int kKinds = 4;

// These return a type's unit roundoff, and its nearest number.
long double roundoff(Type type);
Wide rounded(Type type, Wide value);

Matrix identity(std::size_t n);
Matrix adjoint(const Matrix& a);
Matrix product(const Matrix& a, const Matrix& b);
Matrix random_matrix(Type type, std::size_t rows, std::size_t columns, std::mt19937& random);
// For Cholesky it is Hermitian and positive definite.
Matrix system_of(const Problem& problem, Kind kind, std::mt19937& random);

// Returns the largest |b - A x| / (|A| |x| + |b|) over the columns, in the infinity norm. QR takes
// the same for the normal equations. The result is infinite if x is not finite.
long double backward_error(Method method, const Matrix& a, const Matrix& x, const Matrix& b);

// Returns the largest |P A - L U| / (|L| |U|) over the elements. For Cholesky, U is L's adjoint.
long double factor_error(Method method, const Matrix& a, const Matrix& factors,
                         const std::int32_t* pivots);

}  // namespace kernstamp::solve::checking
