// Dense plans that fall to the vendor's library.
#include "kernstamp/cusolver.h"
#include "kernstamp/detail/testing/rig.h"
#include "solve/singular_rule.h"

namespace kernstamp::cusolver {
namespace {

using solve::Method;
using solve::Problem;
using solve::Type;

class Dense : public kernstamp::detail::OnEachTarget {
 protected:
  [[nodiscard]] solve::Plan plan_for(const Problem& problem) const {
    register_kernels(rig().context()).throw_if_error();
    return *solve::plan(rig().context(), problem);
  }
};

TEST_P(Dense, IsChosenOnlyWhereNoKernelIsGenerated) {
  KERNSTAMP_ASSERT_OK(solve::register_kernels(rig().context()));
  const Status missing = solve::plan(rig().context(), {.n = 65}).status();
  EXPECT_NE(missing.message().find("link kernstamp::cusolver"), std::string::npos);
  EXPECT_EQ(plan_for({.n = 3}).choice(), Choice::specialised);
  EXPECT_EQ(plan_for({.n = 63}).choice(), Choice::any_size);
  EXPECT_EQ(plan_for({.n = 65}).choice(), Choice::vendor);
  EXPECT_EQ(plan_for({.type = Type::c64, .n = 3}).choice(), Choice::vendor);
}

// The tester's batches go to the batched routines, and its single systems to the others.
TEST_P(Dense, PassesTheTesterForEveryTypeAndMethod) {
  for (const Type type : {Type::f32, Type::f64, Type::c64, Type::c128}) {
    for (const Problem& problem : {Problem{type, Method::lu, 6},
                                   {type, Method::cholesky, 5},
                                   {type, Method::qr, 4},
                                   {type, Method::qr, 3, 10}}) {
      SCOPED_TRACE(std::string(to_string(type)) + " " + to_string(problem.method));
      const solve::Plan chosen = plan_for(problem);
      ASSERT_EQ(chosen.choice(), Choice::vendor);
      solve::checking::test_plan({rig(), chosen}, 1);
    }
  }
  solve::checking::test_plan({rig(), plan_for({Type::f32, Method::lu, 65})}, 1);
  KERNSTAMP_ASSERT_OK(rig().stream()->synchronize());
  EXPECT_EQ(cuda::memory_use(rig().context())->current_bytes, 0U);
}

TEST_P(Dense, HasTheKernelsRuleForSingularMatrices) {
  for (const Method method : {Method::lu, Method::cholesky, Method::qr}) {
    for (const Problem& problem : {Problem{Type::c64, method, 5}, {Type::f64, method, 7}}) {
      solve::checking::test_singular_rule({rig(), plan_for(problem)}, 40);
    }
    solve::checking::test_singular_rule({rig(), plan_for({Type::f32, method, 66})}, 12);
  }
  solve::checking::test_dependent_tall_columns(
      {rig(), plan_for({Type::f32, Method::qr, 4, 30'000})});
  solve::checking::test_qr_range({rig(), plan_for({Type::f32, Method::qr, 2})});
  solve::checking::test_qr_range({rig(), plan_for({Type::c64, Method::qr, 2})});
}

TEST_P(Dense, AHugeBatchGoesInChunks) {
  constexpr std::size_t kBatch = 65'536 + 2;
  std::vector<std::complex<float>> a(kBatch);
  for (std::size_t s = 0; s < kBatch; ++s) a[s] = {0, static_cast<float>(kBatch - 1 - s)};
  const auto inverse = rig().place(a);
  const auto info = rig().place(std::vector<std::int32_t>(kBatch, 9));
  KERNSTAMP_ASSERT_OK(rig().run(plan_for({Type::c64, Method::lu, 1}),
                                solve::Invert{kBatch, inverse, inverse, info}));
  std::vector<std::int32_t> expected(kBatch);
  expected.back() = 1;
  EXPECT_TRUE(rig().fetch(info) == expected);
  const auto got = rig().fetch(inverse);
  for (std::size_t s = 0; s + 1 < kBatch; ++s) ASSERT_LT(std::abs(got[s] * a[s] - 1.0F), 1e-6) << s;
}

INSTANTIATE_TEST_SUITE_P(, Dense, testing::Values(Target::cuda), Dense::name);

}  // namespace
}  // namespace kernstamp::cusolver
