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
