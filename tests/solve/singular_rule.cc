#include "solve/singular_rule.h"

#include <algorithm>
#include <cmath>
#include <string>

namespace kernstamp::solve::checking {
namespace {

// Of small integers, with one row or column a multiple of another; or the Gram matrix of such.
Matrix exactly_singular(const Problem& problem, int kind, std::mt19937& random) {
  const auto n = static_cast<std::size_t>(problem.n);
  const bool complex = problem.type >= Type::c64;
  const auto digit = [&] { return static_cast<long double>(random() % 19) - 9; };
  Matrix a(n, n);
  for (Wide& element : a.elements) element = {digit(), complex ? digit() : 0};
  const auto at = [&](std::size_t i, std::size_t j) -> Wide& {
    return kind % 2 == 0 ? a(i, j) : a(j, i);
  };
  const std::size_t from = random() % n;
  const std::size_t to = (from + 1 + random() % (n - 1)) % n;
  const auto times = static_cast<long double>(1 + 2 * (random() % 4));
  for (std::size_t j = 0; j < n; ++j) at(to, j) = times * at(from, j);
  return kind < 2 ? a : product(adjoint(a), a);
}

// U D V, where U and V are reflections and D has ones and one small element.
Matrix with_condition(const Problem& problem, long double condition, std::mt19937& random) {
  const auto n = static_cast<std::size_t>(problem.n);
  const auto reflection = [&] {
    const Matrix v = random_matrix(problem.type, n, 1, random);
    const Wide square = product(adjoint(v), v)(0, 0);
    Matrix result = product(v, adjoint(v));
    for (std::size_t i = 0; i < n * n; ++i) {
      result.elements[i] = Wide(i / n == i % n ? 1 : 0) - 2.0L * result.elements[i] / square;
    }
    return result;
  };
  Matrix diagonal = identity(n);
  diagonal(n / 2, n / 2) = 1 / condition;
  const Matrix left = reflection();
  const bool definite = problem.method == Method::cholesky;
  Matrix a = product(product(left, diagonal), definite ? adjoint(left) : reflection());
  // Scales of columns, and for Cholesky of rows too, must change nothing.
  const auto scale = [](std::size_t i) {
    return std::ldexp(1.0L, static_cast<int>(i * 7 % 41) - 20);
  };
  for (std::size_t i = 0; i < n * n; ++i) {
    a.elements[i] =
        rounded(problem.type, a.elements[i] * scale(i % n) * (definite ? scale(i / n) : 1));
  }
  return a;
}

}  // namespace

Batch ones_for(const Batch& a) {
  Matrix b(a.front().rows, 1);
  b.elements.assign(b.rows, 1);
  return {a.size(), b};
}

void test_singular_rule(const Harness& harness, std::size_t systems) {
  const Problem& problem = harness.plan.problem();
  SCOPED_TRACE(std::string(to_string(problem.type)) + " " + to_string(problem.method) +
               ", n = " + std::to_string(problem.n));
  std::mt19937 random(problem.n);
  Batch singular;
  Batch regular;
  const long double limit = 1 / (100 * roundoff(problem.type) * problem.n);
  for (std::size_t i = 0; i < systems; ++i) {
    const int kind = static_cast<int>(problem.method == Method::cholesky ? 2 + i % 2 : i % 4);
    singular.push_back(exactly_singular(problem, kind, random));
    if (i < systems / 4)
      regular.push_back(with_condition(problem, limit / (1 + i % 2 * 7), random));
  }
  const Outcome flagged = harness.solve(singular, ones_for(singular));
  EXPECT_LE(std::ranges::count(flagged.info, 0), std::max<std::size_t>(systems / 20, 1));
  for (std::size_t i = 0; i < systems; ++i) {
    EXPECT_EQ(std::isnan(flagged.matrices[i](0, 0).real()), flagged.info[i] != 0);
  }
  EXPECT_EQ(harness.solve(regular, ones_for(regular)).info, std::vector(regular.size(), 0));
}

// A regression on a constant and on each of three classes, which add up to that constant.
void test_dependent_tall_columns(const Harness& harness) {
  std::mt19937 random(1);
  Matrix a(harness.plan.problem().rows, 4);
  for (std::size_t i = 0; i < a.rows; ++i) a(i, 0) = a(i, 1 + random() % 3) = 1;
  EXPECT_EQ(harness.solve({a}, ones_for({a})).info[0], 4);
  for (std::size_t i = 0; i < a.rows; i += 100) a(i, 0) = 2;
  EXPECT_EQ(harness.solve({a}, ones_for({a})).info[0], 0);
}

void test_qr_range(const Harness& harness) {
  Matrix apart(2, 2);
  Matrix sides(2, 1);
  sides.elements = {apart(0, 0) = 1e20F, apart(1, 1) = 1e-26F};
  EXPECT_LT(std::abs(harness.solve({apart}, {sides}).matrices[0](1, 0) - 1.0L), 1e-6);
  for (const long double scale : {1e38L, 1e-37L}) {
    Matrix a(2, 2);
    a(0, 0) = a(1, 1) = rounded(Type::f32, 2 * scale);
    a(0, 1) = a(1, 0) = rounded(Type::f32, scale / 2);
    Matrix b(2, 1);
    b.elements = {a(0, 0), a(1, 0)};
    for (const std::size_t batch : {1, 5}) {
      const Outcome outcome = harness.solve(Batch(batch, a), Batch(batch, b));
      EXPECT_EQ(outcome.info.back(), 0);
      EXPECT_LT(std::abs(outcome.matrices.back()(0, 0) - 1.0L), 1e-6);
      EXPECT_LT(std::abs(outcome.matrices.back()(1, 0)), 1e-6);
    }
  }
}

}  // namespace kernstamp::solve::checking
