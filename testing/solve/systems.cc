#include "testing/solve/systems.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kernstamp::solve::checking {
namespace {

constexpr long double kInfinity = std::numeric_limits<long double>::infinity();

bool is_single(Type type) { return type == Type::f32 || type == Type::c64; }

// This is within a factor of 1.5 of the modulus, and much quicker.
long double size(const Wide& value) { return std::abs(value.real()) + std::abs(value.imag()); }

// NaN counts as the worst, which std::max would lose.
long double worse(long double a, long double b) {
  return std::isnan(b) ? kInfinity : std::max(a, b);
}

// This avoids std::complex's slow care for infinities.
Wide times(const Wide& a, const Wide& b) {
  if (a.imag() == 0 && b.imag() == 0) return a.real() * b.real();
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

long double norm(const Matrix& a) {
  long double largest = 0;
  for (std::size_t i = 0; i < a.rows; ++i) {
    long double sum = 0;
    for (std::size_t j = 0; j < a.columns; ++j) sum += size(a(i, j));
    largest = worse(largest, sum);
  }
  return largest;
}

long double column_norm(const Matrix& a, std::size_t j) {
  long double largest = 0;
  for (std::size_t i = 0; i < a.rows; ++i) largest = worse(largest, size(a(i, j)));
  return largest;
}

}  // namespace

long double roundoff(Type type) { return is_single(type) ? 0x1p-24L : 0x1p-53L; }

Wide rounded(Type type, Wide value) {
  if (type == Type::f32 || type == Type::f64) value.imag(0);
  return is_single(type) ? Wide(std::complex<float>(value)) : Wide(std::complex<double>(value));
}

Matrix identity(std::size_t n) {
  Matrix result(n, n);
  for (std::size_t i = 0; i < n; ++i) result(i, i) = 1;
  return result;
}

Matrix adjoint(const Matrix& a) {
  Matrix result(a.columns, a.rows);
  for (std::size_t i = 0; i < a.rows; ++i) {
    for (std::size_t j = 0; j < a.columns; ++j) result(j, i) = std::conj(a(i, j));
  }
  return result;
}

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows, b.columns);
  for (std::size_t i = 0; i < a.rows; ++i) {
    for (std::size_t j = 0; j < b.columns; ++j) {
      Wide sum = 0;
      for (std::size_t k = 0; k < a.columns; ++k) sum += times(a(i, k), b(k, j));
      result(i, j) = sum;
    }
  }
  return result;
}

Matrix random_matrix(Type type, std::size_t rows, std::size_t columns, std::mt19937& random) {
  const auto uniform = [&random] { return static_cast<long double>(random()) / 0x7FFFFFFF - 1; };
  Matrix result(rows, columns);
  for (Wide& element : result.elements) element = rounded(type, {uniform(), uniform()});
  return result;
}

Matrix system_of(const Problem& problem, Kind kind, std::mt19937& random) {
  const auto n = static_cast<std::size_t>(problem.n);
  const auto rows = static_cast<std::size_t>(std::max(problem.rows, problem.n));
  const bool definite = problem.method == Method::cholesky;
  const bool ill = kind == Kind::ill_conditioned;
  Matrix a = random_matrix(problem.type, rows, n, random);
  if (definite || ill) {
    const std::size_t rank = ill ? (n + 1) / 2 : n;
    const Matrix left = random_matrix(problem.type, rows, rank, random);
    const Matrix low =
        product(left, definite ? adjoint(left) : random_matrix(problem.type, rank, n, random));
    // The distance is large enough that rounding cannot make a pivot vanish.
    const long double away = ill ? 64 * roundoff(problem.type) * (n + 8) * (n + 8) : 0.125L;
    const Matrix rest = definite ? identity(n) : a;
    for (std::size_t i = 0; i < a.elements.size(); ++i) {
      a.elements[i] = low.elements[i] + away * rest.elements[i];
    }
  }
  std::vector<int> exponents(rows + n);
  for (std::size_t i = 0; i < exponents.size(); ++i) {
    if (kind == Kind::badly_scaled) exponents[i] = static_cast<int>(random() % 21) - 10;
    // QR does not pivot, so rows of very different sizes would make a small matrix singular.
    if (problem.method == Method::qr && i < rows) exponents[i] /= 4;
    if (kind == Kind::pivot_forcing && definite) exponents[i] = -static_cast<int>(i * 20 / n);
  }
  for (std::size_t i = 0; i < rows; ++i) {
    for (std::size_t j = 0; j < n; ++j) {
      long double scale = std::ldexp(1.0L, exponents[i] + exponents[definite ? j : rows + j]);
      if (kind == Kind::pivot_forcing && !definite && i == j && n > 1) scale = i % 2 * 1e-20L;
      a(i, j) = rounded(problem.type, a(i, j) * scale);
    }
  }
  return a;
}

long double backward_error(Method method, const Matrix& a, const Matrix& x, const Matrix& b) {
  Matrix residual = product(a, x);
  for (std::size_t i = 0; i < b.elements.size(); ++i) residual.elements[i] -= b.elements[i];
  if (method == Method::qr) residual = product(adjoint(a), residual);
  const long double size_of_a = norm(a);
  const long double scale = method == Method::qr ? norm(adjoint(a)) : 1;
  long double worst = 0;
  for (std::size_t j = 0; j < x.columns; ++j) {
    const long double bound = scale * (size_of_a * column_norm(x, j) + column_norm(b, j));
    worst = worse(worst, column_norm(residual, j) / bound);
  }
  return worst;
}

long double factor_error(Method method, const Matrix& a, const Matrix& factors,
                         const std::int32_t* pivots) {
  const bool lu = method == Method::lu;
  Matrix permuted = a;
  for (std::size_t k = 0; lu && k < a.rows; ++k) {
    const auto pivot = static_cast<std::size_t>(pivots[k] - 1);
    if (pivot < k || pivot >= a.rows) return kInfinity;
    for (std::size_t j = 0; j < a.rows; ++j) std::swap(permuted(k, j), permuted(pivot, j));
  }
  long double worst = 0;
  for (std::size_t i = 0; i < a.rows; ++i) {
    for (std::size_t j = 0; j < (lu ? a.rows : i + 1); ++j) {
      Wide difference = permuted(i, j);
      long double bound = std::numeric_limits<long double>::min();
      for (std::size_t k = 0; k <= std::min(i, j); ++k) {
        const Wide term =
            times(lu && k == i ? 1 : factors(i, k), lu ? factors(k, j) : std::conj(factors(j, k)));
        difference -= term;
        bound += size(term);
      }
      worst = worse(worst, size(difference) / bound);
    }
  }
  return worst;
}

}  // namespace kernstamp::solve::checking
