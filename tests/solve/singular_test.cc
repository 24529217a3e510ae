// Which matrices count as singular, on every target.
#include <algorithm>
#include <cmath>

#include "solve/singular_rule.h"
#include "solve/targets.h"

namespace kernstamp::solve {
namespace {

using checking::Harness;
using checking::Matrix;

Matrix of_rows(std::size_t n, std::initializer_list<long double> elements) {
  Matrix a(n, n);
  std::ranges::copy(elements, a.elements.begin());
  return a;
}

class Singular : public kernstamp::detail::OnEachTarget {
 protected:
  [[nodiscard]] Harness harness_for(const Problem& problem) const {
    register_kernels(rig().context()).throw_if_error();
    return {rig(), *plan(rig().context(), problem)};
  }

  [[nodiscard]] std::int32_t info_of(Type type, Method method, const Matrix& a) const {
    const Harness harness = harness_for({type, method, static_cast<std::int64_t>(a.rows)});
    const std::int32_t info = harness.solve({a}, checking::ones_for({a})).info[0];
    EXPECT_EQ(harness.solve({a}, checking::ones_for({a}), {Order::column_major}).info[0], info);
    EXPECT_EQ(harness.invert({a}, {.in_place = true}).info[0], info);
    return info;
  }
};

TEST_P(Singular, MatricesOfIntegersAreFoundAndIllConditionedOnesAreNot) {
  for (const Method method : {Method::lu, Method::cholesky}) {
    for (const std::int64_t n : {3, 8, 9, 12, 24, 37}) {
      test_singular_rule(harness_for({Type::f32, method, n}), n < 20 ? 80 : 20);
    }
    test_singular_rule(harness_for({Type::f64, method, 6}), 80);
    test_singular_rule(harness_for({Type::f64, method, 31}), 20);
  }
}

TEST_P(Singular, QrHasTheSameRule) {
  for (const std::int64_t n : {3, 8}) {
    test_singular_rule(harness_for({Type::f32, Method::qr, n}), 80);
  }
  test_dependent_tall_columns(harness_for({Type::f32, Method::qr, 4, 10'000}));
  test_qr_range(harness_for({Type::f32, Method::qr, 2}));
}

TEST_P(Singular, SoAreTheseThatRoundingHides) {
  Matrix corner = checking::identity(9);
  corner(0, 1) = 1;
  corner(1, 0) = corner(1, 1) = 3;
  EXPECT_EQ(info_of(Type::f32, Method::lu, corner), 2);
  EXPECT_EQ(info_of(Type::f32, Method::cholesky, of_rows(3, {3, 3, 0, 3, 3, 0, 0, 0, 1})), 2);
  EXPECT_EQ(info_of(Type::f32, Method::lu, of_rows(3, {1, 2, 3, 4, 5, 6, 7, 8, 9})), 3);
}

TEST_P(Singular, ASmallPivotThatIsExactIsNone) {
  const Matrix diagonal = of_rows(3, {1, 0, 0, 0, 1e-30F, 0, 0, 0, 1});
  EXPECT_EQ(info_of(Type::f32, Method::lu, diagonal), 0);
  EXPECT_EQ(info_of(Type::f32, Method::cholesky, diagonal), 0);
  EXPECT_EQ(info_of(Type::f32, Method::lu, of_rows(3, {1e-9F, 1, 1, 0, 1e-9F, 1, 0, 0, 1e-9F})), 0);
  EXPECT_EQ(info_of(Type::f32, Method::lu, of_rows(3, {1e20F, 1e20F, 0, 1, 2, 1, 0, 1e-9F, 3e-9F})),
            0);
}

// Every step is exact. The screen stops the system, and the rule then lets it go on.
TEST_P(Singular, ASystemThatWasJudgedIsStillSolved) {
  for (const Method method : {Method::lu, Method::cholesky}) {
    for (const std::size_t n : {3, 8, 9, 12}) {
      Matrix a = checking::identity(n);
      a(0, 1) = a(1, 0) = 1;
      a(1, 1) = 1 + 0x1p-16L;
      Matrix b(n, 1);
      for (std::size_t i = 0; i < n; ++i) b(i, 0) = i + 1;
      const Matrix x = b;
      b(0, 0) = 3;
      b(1, 0) = 3 + 0x1p-15L;
      const Harness harness = harness_for({Type::f32, method, static_cast<std::int64_t>(n)});
      const checking::Outcome solved = harness.solve({checking::identity(n), a}, {x, b});
      for (const Matrix& found : solved.matrices) EXPECT_EQ(found.elements, x.elements) << n;
    }
  }
}

// Wilkinson's matrix doubles its last two columns at each step, and the last pivot is their gap.
TEST_P(Singular, GrowthInAWellConditionedMatrixIsNone) {
  constexpr std::size_t kN = 24;
  Matrix a = checking::identity(kN);
  for (std::size_t i = 0; i < kN; ++i) {
    for (std::size_t j = 0; j < i; ++j) a(i, j) = -1;
    a(i, kN - 2) = a(i, kN - 1) = 1;
  }
  a(kN - 1, kN - 1) = 2;
  EXPECT_EQ(info_of(Type::f32, Method::lu, a), 0);
}

TEST_P(Singular, TheFactorsServeInverseIteration) {
  // Its null vector is (1, -2, 1), and its last pivot is rounding error alone.
  const Matrix a = of_rows(3, {0.1F, 0.2F, 0.3F, 0.4F, 0.5F, 0.6F, 0.7F, 0.8F, 0.9F});
  const Harness harness = harness_for({Type::f32, Method::lu, 3});
  const checking::Outcome factors = harness.factor({a});
  ASSERT_EQ(factors.info[0], 3);
  Matrix b(3, 1);
  b(0, 0) = 1;
  const checking::Outcome step = harness.solve_factored(factors, {b});
  ASSERT_EQ(step.info[0], 0);
  EXPECT_NEAR((step.matrices[0](1, 0) / step.matrices[0](0, 0)).real(), -2, 1e-4);

  const checking::Outcome determinant = harness.log_determinant({a});
  EXPECT_EQ(determinant.matrices[0](0, 0).real(), -INFINITY);
  EXPECT_EQ(determinant.matrices[0](0, 1).real(), 0);
}

TEST(SingularReference, HasTheSameRuleForQrAndComplexNumbers) {
  const Context cpu;
  kernstamp::detail::Rig rig(cpu);
  for (const Type type : {Type::f32, Type::c64, Type::c128}) {
    for (const Method method : {Method::lu, Method::cholesky, Method::qr}) {
      for (const std::int64_t n : {2, 5, 17})
        checking::test_singular_rule({rig, *plan(cpu, {type, method, n})}, 60);
    }
  }
  checking::test_singular_rule({rig, *plan(cpu, {Type::f32, Method::lu, 70})}, 20);
  for (const Type type : {Type::f32, Type::f64}) {
    checking::test_dependent_tall_columns({rig, *plan(cpu, {type, Method::qr, 4, 30'000})});
  }
  checking::test_qr_range({rig, *plan(cpu, {Type::f32, Method::qr, 2})});
}

INSTANTIATE_TEST_SUITE_P(, Singular, testing::ValuesIn(tested_targets()), Singular::name);

}  // namespace
}  // namespace kernstamp::solve
