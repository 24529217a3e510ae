#include "cusolver/poisson.h"
#include "kernstamp/detail/testing/rig.h"

namespace kernstamp::cusolver {
namespace {

using solve::Method;

class Sparse : public kernstamp::detail::OnEachTarget {
 protected:
  [[nodiscard]] Status run(const SparseSystem& system) const {
    return solve_sparse(system, *rig().stream());
  }

  // On a grid of 3 x 3, whose row 4 is entries 14 to 18.
  template <class Change>
  [[nodiscard]] std::string refusal(const Change& change,
                                    std::optional<Method> method = Method::cholesky) const {
    Poisson<double> problem(3);
    change(problem);
    const Status status = run(problem.system(method));
    EXPECT_EQ(problem.x, std::vector<double>(problem.x.size(), 7));
    return status.message();
  }
};

TEST_P(Sparse, CholeskyTakesBothTrianglesOrTheLower) {
  for (const bool lower_only : {false, true}) {
    Poisson<float> real(7, lower_only);
    KERNSTAMP_ASSERT_OK(run(real.system()));
    EXPECT_TRUE(real.is_solved(1e-5));
    Poisson<std::complex<double>> hermitian(5, lower_only, {0.6, 0.7}, {0.6, -0.7});
    KERNSTAMP_ASSERT_OK(run(hermitian.system()));
    EXPECT_TRUE(hermitian.is_solved(1e-13));
  }
}

TEST_P(Sparse, QrTakesAMatrixThatIsNotSymmetric) {
  Poisson<double> problem(6, false, -1.5, 0.25);
  KERNSTAMP_ASSERT_OK(run(problem.system(Method::qr)));
  EXPECT_TRUE(problem.is_solved(1e-13));
}

TEST_P(Sparse, WithNoMethodTheMatrixIsTakenAsItIs) {
  Poisson<double> lopsided(5, false, -1.5, 0.25);
  Poisson<double> indefinite(5, false, 3, 3);
  Poisson<double> definite(5);
  for (Poisson<double>* problem : {&lopsided, &indefinite, &definite}) {
    KERNSTAMP_ASSERT_OK(run(problem->system({})));
    EXPECT_TRUE(problem->is_solved(1e-11));
  }
  EXPECT_EQ(run(lopsided.system()).message(),
            "row 0: column 1 differs from its mirror image, so Cholesky cannot solve it");
  EXPECT_EQ(run(Poisson<double>(3, true).system({})).message(),
            "row 1: the matrix has a lower triangle alone; name Cholesky if that stands for a "
            "symmetric matrix, or else QR");
}

// With no boundary, the rows of a Laplacian add up to zero. A weak spring makes it regular.
TEST_P(Sparse, ASingularMatrixIsFoundThoughRoundingHidesIt) {
  for (const Method method : {Method::cholesky, Method::qr}) {
    for (const int side : {3, 4, 7, 12}) {
      Poisson<float> problem(side, false, -3, -3);
      std::vector<std::int32_t> diagonal;
      for (int row = 0; row < side * side; ++row) {
        const std::int32_t* at = &problem.row_offsets[row];
        diagonal.push_back(at[0] + (row >= side ? 1 : 0) + (row % side != 0 ? 1 : 0));
        problem.values[diagonal.back()] = static_cast<float>(3 * (at[1] - at[0] - 1));
      }
      EXPECT_EQ(run(problem.system(method)).code(), Code::invalid_argument) << side;
      for (const std::int32_t at : diagonal)
        problem.values[at] += 2e-4F * static_cast<float>(side * side);
      KERNSTAMP_ASSERT_OK(run(problem.system(method)));
    }
  }
}

TEST_P(Sparse, ASmallPivotThatIsSoundIsKept) {
  const std::vector<std::int32_t> offsets = {0, 2, 4}, columns = {0, 1, 0, 1};
  const std::vector<double> values = {1, 1, 1, 1 + 0x1p-30}, b = {0, 0x1p-30};
  for (const Method method : {Method::cholesky, Method::qr}) {
    std::vector<double> x(2);
    KERNSTAMP_ASSERT_OK(run({method, offsets, columns, values, b, x}));
    EXPECT_NEAR(x[1], 1, 1e-5);
  }
}

TEST_P(Sparse, SoAreMany) {
  std::vector<std::int32_t> offsets = {0}, columns;
  std::vector<float> values;
  for (int row = 0; row < 200; ++row) {
    for (const int column : {row & ~1, row | 1}) {
      columns.push_back(column);
      values.push_back(column == row ? 1 : 1 - 0x1p-15F);
    }
    offsets.push_back(2 * row + 2);
  }
  std::vector<float> x(200, 2 - 0x1p-15F);
  KERNSTAMP_ASSERT_OK(run({{}, offsets, columns, values, x, x}));
  EXPECT_NEAR(x.back(), 1, 1e-2);
}

TEST_P(Sparse, NoScaleMakesAMatrixSingular) {
  for (const Method method : {Method::cholesky, Method::qr}) {
    for (const float scale : {0x1p123F, 0x1p-120F}) {
      Poisson<float> problem(3);
      for (float& value : problem.values) value *= scale;
      for (float& value : problem.b) value *= scale;
      KERNSTAMP_ASSERT_OK(run(problem.system(method)));
      EXPECT_TRUE(problem.is_solved(1e-5));
    }
  }
}

TEST_P(Sparse, ArraysMayBeOnTheGpu) {
  Poisson<double> problem(4);
  const View<double> x = rig().place(problem.b);
  KERNSTAMP_ASSERT_OK(run({Method::cholesky, rig().place(problem.row_offsets),
                           rig().place(problem.columns), rig().place(problem.values), x, x}));
  problem.x = rig().fetch(x);
  EXPECT_TRUE(problem.is_solved(1e-13));
}

TEST_P(Sparse, MalformedRowsAreNamed) {
  EXPECT_EQ(refusal([](auto& p) { p.row_offsets[0] = 1; }),
            "row 0: its offset is 1, but must be 0");
  EXPECT_EQ(refusal([](auto& p) { p.row_offsets[5] = 13; }),
            "row 4: it ends at 13, but begins at 14 of 33 entries");
  EXPECT_EQ(refusal([](auto& p) { p.row_offsets[5] = INT32_MAX; }),
            "row 4: it ends at 2147483647, but begins at 14 of 33 entries");
  EXPECT_EQ(refusal([](auto& p) { p.row_offsets[9] = 32; }),
            "row 8: it is the last and ends at 32, but there are 33 entries");
  EXPECT_EQ(refusal([](auto& p) { p.columns[18] = 9; }), "row 4: column 9 is not one of the 9");
  EXPECT_EQ(refusal([](auto& p) { p.columns[14] = -1; }), "row 4: column -1 is not one of the 9");
  EXPECT_EQ(refusal([](auto& p) { p.columns[15] = 1; }),
            "row 4: column 1 follows column 1, but columns must rise");
  EXPECT_EQ(refusal([](auto& p) { p.values[17] = NAN; }), "row 4: column 5 is not finite");
  EXPECT_EQ(refusal([](auto& p) { p.b[2] = INFINITY; }), "row 2: b is not finite");
  EXPECT_EQ(refusal([](auto& p) { p.columns[18] = 8; }),
            "row 4: column 8 differs from its mirror image, so Cholesky cannot solve it");
}

TEST_P(Sparse, LengthsAreChecked) {
  EXPECT_EQ(refusal([](auto& p) { p.values.pop_back(); }),
            "values: 33 elements are required, but it has 32");
  EXPECT_EQ(refusal([](auto& p) { p.x.pop_back(); }), "x: 9 elements are required, but it has 8");
  EXPECT_EQ(refusal([](auto&) {}, Method::lu), "method: a sparse system takes Cholesky or QR");
  EXPECT_EQ(run({}).code(), Code::invalid_offsets);
  const std::vector<std::int32_t> no_rows = {0};
  KERNSTAMP_ASSERT_OK(run({.row_offsets = no_rows}));
}

TEST_P(Sparse, AFailureNamesTheCallersRow) {
  EXPECT_EQ(refusal([](auto& p) { p.values[16] = -4; }),
            "row 4: the matrix is not positive definite");
  // Only the two together are indefinite, so the order decides which of them is found.
  const std::string pair = refusal([](auto& p) { p.values[12] = p.values[15] = 5; });
  EXPECT_TRUE(pair == "row 3: the matrix is not positive definite" ||
              pair == "row 4: the matrix is not positive definite")
      << pair;
  const auto clear_column = [](auto& p) {
    for (std::size_t at = 0; at < p.values.size(); ++at) p.values[at] *= p.columns[at] != 6;
  };
  EXPECT_EQ(refusal(clear_column, Method::qr), "row 6: the matrix is singular");
}

INSTANTIATE_TEST_SUITE_P(, Sparse, testing::Values(Target::cuda), Sparse::name);

}  // namespace
}  // namespace kernstamp::cusolver
