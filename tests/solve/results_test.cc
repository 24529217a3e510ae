// Answers that every target must give.
#include <cmath>
#include <numeric>

#include "kernstamp/detail/testing/rig.h"
#include "solve/targets.h"
#include "testing/solve/harness.h"

namespace kernstamp::solve {
namespace {

using checking::Batch;
using checking::Matrix;

class Systems : public kernstamp::detail::OnEachTarget {
 protected:
  [[nodiscard]] Plan plan_for(Method method, std::int64_t n) const {
    register_kernels(rig().context()).throw_if_error();
    return *plan(rig().context(), {Type::f32, method, n});
  }

  std::mt19937 random_{7};
};

TEST_P(Systems, FactorsAreLapacks) {
  // The first column has a tie, which the earlier row wins.
  const View<float> a = rig().place<float>({1, 3, 1, -4, 2, 2, 4, 2, 6});
  const View<std::int32_t> pivots = rig().place<std::int32_t>({0, 0, 0});
  const View<std::int32_t> info = rig().place<std::int32_t>({9});
  KERNSTAMP_ASSERT_OK(rig().run(plan_for(Method::lu, 3), Factor{1, a, a, pivots, info}));
  EXPECT_EQ(rig().fetch(a), (std::vector<float>{-4, 2, 2, -1, 4, 8, -0.25, 0.875, -5.5}));
  EXPECT_EQ(rig().fetch(pivots), (std::vector<std::int32_t>{2, 3, 3}));
  EXPECT_EQ(rig().fetch(info)[0], 0);

  const View<float> definite = rig().place<float>({4, 77, 77, 2, 17, 77, -2, 7, 14});
  KERNSTAMP_ASSERT_OK(
      rig().run(plan_for(Method::cholesky, 3), Factor{1, definite, definite, {}, info}));
  EXPECT_EQ(rig().fetch(definite), (std::vector<float>{2, 77, 77, 1, 4, 77, -1, 2, 3}));
}

TEST_P(Systems, TiesGoToTheFirstRowAfterEarlierSwaps) {
  for (const std::int64_t n : {8, 12, 24}) {
    // The first swap sends row 0 to the end, and the next column is then all ties.
    Matrix a(n, n);
    for (std::int64_t i = 0; i < n; ++i) {
      for (std::int64_t j = 0; j < n; ++j)
        a(i, j) = j == 0 ? (i == n - 1 ? 1 : 0) : (i == n - 1 ? 0 : j <= i + 1 ? 1 : 0);
    }
    const Context cpu;
    kernstamp::detail::Rig host(cpu);
    const checking::Harness reference{host, *plan(cpu, {Type::f32, Method::lu, n})};
    const checking::Harness harness{rig(), plan_for(Method::lu, n)};
    EXPECT_EQ(harness.factor({a}).pivots, reference.factor({a}).pivots) << n;
  }
}

TEST_P(Systems, TheLastBitDecidesAPivot) {
  for (const std::int64_t n : {3, 12, 24, 37}) {
    Matrix a = checking::identity(n);
    a(1, 0) = -1 - 0x1p-23L;
    a(n - 1, 0) = 1;
    const checking::Harness harness{rig(), plan_for(Method::lu, n)};
    EXPECT_EQ(harness.factor({a}).pivots[0], 2) << n;
  }
}

TEST_P(Systems, ASubnormalPivotStillDivides) {
  for (const std::size_t n : {1, 3, 12, 19}) {
    std::vector<float> a(n * n);
    for (std::size_t i = 0; i < n; ++i) a[i * n + i] = 0x1p-140F;
    const View<float> x = rig().place(std::vector<float>(n, 0x3p-140F));
    const View<std::int32_t> info = rig().place<std::int32_t>({9});
    const Plan lu = plan_for(Method::lu, static_cast<std::int64_t>(n));
    KERNSTAMP_ASSERT_OK(rig().run(lu, Solve{1, rig().place(a), x, x, 1, info}));
    EXPECT_EQ(rig().fetch(x), std::vector<float>(n, 3)) << n;
  }
}

TEST_P(Systems, TwoEqualRowsAreAlwaysSingular) {
  for (const std::size_t n : {3, 8, 12, 19}) {
    Batch a;
    for (std::size_t system = 0; system < 12; ++system) {
      Matrix& one = a.emplace_back(checking::random_matrix(Type::f32, n, n, random_));
      const std::size_t copy = (system + 1 + random_() % (n - 1)) % n;
      for (std::size_t j = 0; j < n; ++j) one(copy, j) = one(system % n, j);
    }
    const checking::Harness harness{rig(), plan_for(Method::lu, static_cast<std::int64_t>(n))};
    EXPECT_EQ(harness.log_determinant(a).info, std::vector(a.size(), static_cast<std::int32_t>(n)));
  }
}

TEST_P(Systems, NanAndInfinityAreReportedWhereverTheyAre) {
  for (const Method method : {Method::lu, Method::cholesky}) {
    for (const std::size_t n : {3, 9}) {
      Batch a;
      for (std::size_t at = 0; at < n * n; ++at) {
        if (method == Method::cholesky && at % n > at / n) continue;
        // The identity has the most zeros for one to hide behind.
        a.emplace_back(checking::identity(n)).elements[at] = NAN;
        a.emplace_back(checking::identity(n)).elements[at] = at % 2 == 0 ? HUGE_VALL : -HUGE_VALL;
      }
      const checking::Harness harness{rig(), plan_for(method, static_cast<std::int64_t>(n))};
      for (const std::int32_t info : harness.factor(a).info) ASSERT_GT(info, 0);
    }
  }
}

TEST_P(Systems, AnOverflowIsNoSolution) {
  const View<float> a = rig().place<float>({1, 0, 0, 0, 1e-30F, 0, 0, 0, 1});
  const View<float> x = rig().place<float>({1, 1, 1e30F, 1, 1, 1});
  const View<std::int32_t> info = rig().place<std::int32_t>({0});
  KERNSTAMP_ASSERT_OK(rig().run(plan_for(Method::lu, 3), Solve{1, a, x, x, 2, info}));
  EXPECT_EQ(rig().fetch(info)[0], 4);
  const std::vector<float> got = rig().fetch(x);
  EXPECT_TRUE(std::isnan(got[0]) && std::isnan(got[2]) && std::isnan(got[4]));
  EXPECT_FLOAT_EQ(got[3], 1e30F);
}

TEST_P(Systems, ADeterminantPastTheRangeHasItsLogarithm) {
  for (const long double scale : {0x1p-120L, 0x1p120L}) {
    Matrix a = checking::identity(24);
    for (auto& element : a.elements) element *= scale;
    const checking::Harness harness{rig(), plan_for(Method::lu, 24)};
    EXPECT_NEAR(harness.log_determinant({a}).matrices[0](0, 0).real(), 24 * std::log(scale), 1e-3);
  }
}

TEST_P(Systems, OneMatrixServesAllAndSolutionsMayInterleave) {
  constexpr std::size_t kBatch = 11;
  std::vector<float> b(3 * kBatch);
  std::iota(b.begin(), b.end(), 0.0F);
  const View<float> x = rig().place(std::vector<float>(b.size()));
  const Solve operation{.batch = kBatch,
                        .a = {rig().place<float>({0, 0, 1, 2, 0, 0, 0, 4, 0}), {.stride = 0}},
                        .b = rig().place(b),
                        .x = {x, {.leading = kBatch, .stride = 1}},
                        .info = rig().place(std::vector<std::int32_t>(kBatch))};
  KERNSTAMP_ASSERT_OK(rig().run(plan_for(Method::lu, 3), operation));
  const std::vector<float> got = rig().fetch(x);
  for (std::size_t s = 0; s < kBatch; ++s) {
    EXPECT_EQ(got[s], b[3 * s + 1] / 2);
    EXPECT_EQ(got[kBatch + s], b[3 * s + 2] / 4);
    EXPECT_EQ(got[2 * kBatch + s], b[3 * s]);
  }
}

// The GPU's threads then each take several systems.
TEST_P(Systems, AHugeBatchSharesOneMatrix) {
  for (const Problem& problem : {Problem{Type::f32, Method::lu, 3},
                                 {Type::f32, Method::cholesky, 9},
                                 {Type::f32, Method::qr, 3}}) {
    const auto n = static_cast<std::size_t>(problem.n);
    const std::size_t batch = n == 3 ? 140'003 : 20'001;
    std::vector<float> a(n * n), b(batch * n);
    for (std::size_t i = 0; i < n; ++i) a[i * n + i] = 4;
    for (std::size_t i = 0; i < b.size(); ++i) b[i] = static_cast<float>(i % 1001);
    const View<float> x = rig().place(b);
    const View<std::int32_t> info = rig().place(std::vector<std::int32_t>(batch, 9));
    const Solve operation{batch, {rig().place(a), {.stride = 0}}, x, x, 1, info};
    KERNSTAMP_ASSERT_OK(rig().run(plan_for(problem.method, problem.n), operation));
    EXPECT_TRUE(rig().fetch(info) == std::vector<std::int32_t>(batch));
    const std::vector<float> got = rig().fetch(x);
    for (std::size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], b[i] / 4, 1e-3) << i;
  }
}

// The residual is orthogonal to the columns, so the solution is known. There are three levels.
TEST_P(Systems, ATallSystemIsAsAccurateAsAShortOne) {
  constexpr std::size_t kRows = 6002;
  Matrix a(kRows, 3);
  Batch b(2, Matrix(kRows, 1));
  for (std::size_t i = 0; i < kRows; i += 2) {
    const Matrix row = checking::random_matrix(Type::f32, 1, 3, random_);
    for (std::size_t j = 0; j < 3; ++j) a(i, j) = a(i + 1, j) = std::round(64 * row(0, j).real());
    for (const std::size_t own : {0, 1}) {
      const checking::Wide exact = a(i, 0) - 2.0L * a(i, 1) + (own + 3.0L) * a(i, 2);
      b[own](i, 0) = exact + 50.0L;
      b[own](i + 1, 0) = exact - 50.0L;
    }
  }
  register_kernels(rig().context()).throw_if_error();
  const checking::Harness harness{rig(), *plan(rig().context(), {Type::f32, Method::qr, 3, kRows})};
  const checking::Outcome apart = harness.solve({a, a}, b);
  const checking::Outcome shared = harness.solve({a}, b, {Order::column_major, false, false, true});
  for (const std::size_t own : {0, 1}) {
    const std::vector<checking::Wide>& x = apart.matrices[own].elements;
    EXPECT_LT(std::abs(x[0] - 1.0L) + std::abs(x[1] + 2.0L) + std::abs(x[2] - (own + 3.0L)), 1e-5);
    EXPECT_EQ(shared.matrices[own].elements, x);
  }
}

// A GPU shares them out among its threads, which must agree on `info`.
TEST_P(Systems, LeastSquaresTakesManyColumns) {
  const Matrix a = checking::random_matrix(Type::f32, 3, 3, random_);
  Batch b(3, checking::random_matrix(Type::f32, 3, 37, random_));
  b[1](2, 20) = NAN;
  const checking::Harness harness{rig(), plan_for(Method::qr, 3)};
  const checking::Outcome outcome = harness.solve({a, a, Matrix(3, 3)}, b);
  EXPECT_EQ(outcome.info, (std::vector<std::int32_t>{0, 4, 1}));
  EXPECT_LT(checking::backward_error(Method::qr, a, outcome.matrices[0], b[0]), 1e-6);
}

TEST_P(Systems, AHugeBatchIsPastAGridsLimits) {
  constexpr std::size_t kBatch = 65'536 + 37;
  std::vector<float> a(kBatch * 9);
  for (std::size_t s = 0; s < kBatch; ++s)
    a[9 * s] = a[9 * s + 4] = a[9 * s + 8] = static_cast<float>(s);
  for (const Method method : {Method::lu, Method::cholesky}) {
    const View<float> x = rig().place(std::vector<float>(kBatch * 3, 1));
    const View<std::int32_t> info = rig().place(std::vector<std::int32_t>(kBatch, 9));
    KERNSTAMP_ASSERT_OK(
        rig().run(plan_for(method, 3), Solve{kBatch, rig().place(a), x, x, 1, info}));
    const std::vector<float> got = rig().fetch(x);
    std::vector<std::int32_t> expected(kBatch);
    expected[0] = 1;
    EXPECT_TRUE(rig().fetch(info) == expected);
    for (std::size_t i = 3; i < got.size(); ++i) ASSERT_NEAR(got[i] * a[i / 3 * 9], 1, 1e-6) << i;
  }
}

TEST_P(Systems, AnEmptyBatchDoesNothing) {
  KERNSTAMP_ASSERT_OK(rig().run(plan_for(Method::lu, 3), Solve{}));
  KERNSTAMP_ASSERT_OK(rig().run(plan_for(Method::lu, 3), LogDeterminant{}));
}

INSTANTIATE_TEST_SUITE_P(, Systems, testing::ValuesIn(tested_targets()), Systems::name);

}  // namespace
}  // namespace kernstamp::solve
