// Judges a solver by residuals, which need no second solver to compare with.
#include <algorithm>
#include <climits>
#include <cmath>

#include "kernstamp/detail/solve/types.h"
#include "kernstamp/family/tester.h"
#include "testing/solve/harness.h"

namespace kernstamp::solve::checking {
namespace {

constexpr Style kPlain = {};
constexpr Style kGaps = {.gaps = true};
constexpr Style kColumns = {.order = Order::column_major, .gaps = true};
constexpr Style kInPlace = {.order = Order::column_major, .in_place = true};

bool is_all_nan(const Matrix& x, std::size_t column) {
  for (std::size_t i = 0; i < x.rows; ++i) {
    if (!std::isnan(x(i, column).real())) return false;
  }
  return true;
}

class Tester {
 public:
  Tester(const Harness& harness, std::size_t group)
      : harness_(harness),
        problem_(harness.plan.problem()),
        n_(problem_.n),
        rows_(std::max(problem_.rows, problem_.n)),
        // This is LAPACK's bound on a factor's elements, with room for complex products.
        bound_((rows_ + 3) * roundoff(problem_.type) * (problem_.type >= Type::c64 ? 4 : 1)),
        random_(n_) {
    // The last group is not full. Small systems are cheap, and fill several blocks of a GPU.
    const std::size_t batch = std::max<std::size_t>(n_ <= 4 ? 4 * group + 3 : group + 1, 5);
    for (std::size_t system = 0; system < batch; ++system) {
      a_.push_back(system_of(problem_, static_cast<Kind>(system % kKinds), random_));
    }
  }

  void run() {
    solves();
    if (problem_.method != Method::qr) {
      factors();
      inverts();
    }
    shares_one_matrix();
    contains_failures();
  }

 private:
  Batch columns(std::size_t rhs) {
    Batch b;
    while (b.size() < a_.size()) b.push_back(random_matrix(problem_.type, rows_, rhs, random_));
    return b;
  }

  void expect_solved(const Batch& a, const Outcome& outcome, const Batch& b) const {
    for (std::size_t system = 0; system < a.size(); ++system) {
      ASSERT_EQ(outcome.info[system], 0) << "system " << system;
      ASSERT_LE(backward_error(problem_.method, a[system], outcome.matrices[system], b[system]),
                bound_)
          << "system " << system;
    }
  }

  void solves() {
    const Batch one = columns(1);
    const Batch three = columns(3);
    expect_solved(a_, harness_.solve(a_, one, kPlain), one);
    expect_solved(a_, harness_.solve(a_, three, kGaps), three);
    expect_solved(a_, harness_.solve(a_, three, rows_ == n_ ? kInPlace : kColumns), three);
    expect_solved({a_[0]}, harness_.solve({a_[0]}, {one[0]}, kColumns), one);
    const Batch many = {random_matrix(problem_.type, rows_, 5, random_)};
    expect_solved({a_[0]}, harness_.solve({a_[0]}, many, rows_ == n_ ? kInPlace : kGaps), many);
  }

  void shares_one_matrix() {
    Batch b = columns(2);
    b[1](0, 1) = NAN;
    const Outcome shared = harness_.solve({a_[1]}, b, {.gaps = true, .shared = true});
    for (std::size_t system = 0; system < b.size(); ++system) {
      ASSERT_EQ(shared.info[system], system == 1 ? n_ + 1 : 0);
      if (system == 1) continue;
      ASSERT_LE(backward_error(problem_.method, a_[1], shared.matrices[system], b[system]), bound_);
    }
  }

  void factors() {
    const Batch b = columns(2);
    const Outcome first = harness_.factor(a_, kPlain);
    for (std::size_t system = 0; system < a_.size(); ++system) {
      const Matrix& factors = first.matrices[system];
      ASSERT_EQ(first.info[system], 0);
      const std::int32_t* pivots = first.pivots.empty() ? nullptr : &first.pivots[system * n_];
      ASSERT_LE(factor_error(problem_.method, a_[system], factors, pivots), bound_);
      for (std::size_t i = 0; pivots != nullptr && problem_.type < Type::c64 && i < n_; ++i) {
        for (std::size_t j = 0; j < i; ++j) ASSERT_LE(std::abs(factors(i, j).real()), 1);
      }
    }
    expect_solved(a_, harness_.solve_factored(first, b, kGaps), b);
    expect_solved(a_, harness_.solve_factored(harness_.factor(a_, kColumns), b, kInPlace), b);
    expect_solved(a_, harness_.solve_factored(harness_.factor(a_, kInPlace), b, kPlain), b);
    expect_determinants(first);
    if (problem_.method == Method::lu) refuses_pivots(first, b);
  }

  // The expected values come from factors that have been checked.
  void expect_determinants(const Outcome& factored) const {
    const Outcome outcome = harness_.log_determinant(a_, kGaps);
    const Outcome whole = harness_.determinant(a_);
    for (std::size_t system = 0; system < a_.size(); ++system) {
      Wide determinant = 1;
      for (std::size_t k = 0; k < n_; ++k) {
        const Wide element = factored.matrices[system](k, k);
        const bool lu = problem_.method == Method::lu;
        const bool swapped = lu && factored.pivots[system * n_ + k] != static_cast<int>(k + 1);
        determinant *= !lu ? element * element : swapped ? -element : element;
      }
      const long double log_abs = std::log(std::abs(determinant));
      const Matrix& got = outcome.matrices[system];
      EXPECT_EQ(outcome.info[system], 0);
      EXPECT_LE(std::abs(got(0, 0) - log_abs), 2 * bound_ * (1 + std::abs(log_abs)));
      EXPECT_LE(std::abs(got(0, 1) - determinant / std::abs(determinant)), bound_);
      if (std::abs(log_abs) > 80) continue;  // Single precision might not hold it.
      EXPECT_LE(std::abs(whole.matrices[system](0, 0) / determinant - 1.0L),
                2 * bound_ * (1 + std::abs(log_abs)));
    }
  }

  void refuses_pivots(Outcome factored, const Batch& b) const {
    const auto n = static_cast<std::int32_t>(n_);
    factored.pivots[0] = INT_MIN;
    factored.pivots[2 * n_ - 1] = n - 1;
    factored.pivots[2 * n_] = n + 1;
    factored.pivots[3 * n_ + n_ / 2] = INT_MAX;
    const Outcome outcome = harness_.solve_factored(factored, b);
    const std::vector<std::int32_t> expected = {-1, -n, -1, -(n / 2 + 1), 0};
    EXPECT_EQ(std::vector(outcome.info.begin(), outcome.info.begin() + 5), expected);
    for (std::size_t system = 0; system < 4; ++system) {
      EXPECT_TRUE(is_all_nan(outcome.matrices[system], 1));
    }
  }

  void inverts() {
    const Batch few(a_.begin(), a_.begin() + (n_ > 16 ? 1 : 5));
    const Batch identities(few.size(), identity(n_));
    expect_solved(few, harness_.invert(few, n_ % 2 == 0 ? kInPlace : kGaps), identities);
  }

  // Systems 0 to 3 fail, each in its own way.
  void contains_failures() {
    const bool definite = problem_.method == Method::cholesky;
    Batch a = a_;
    Batch b = columns(2);
    const Outcome clean = harness_.solve(a, b);
    const std::size_t k = n_ / 2;
    for (std::size_t i = 0; i < rows_; ++i) a[0](i, k) = 0;
    if (definite) a[0](k, k) = n_ % 2 == 0 ? 0 : -1;
    for (std::size_t j = 0; definite && j < k; ++j) a[0](k, j) = 0;
    a[1](definite ? n_ - 1 : 0, definite ? 0 : n_ - 1) = NAN;
    a[2](n_ - 1, k) = INFINITY;
    b[3](rows_ - 1, 0) = NAN;

    const Outcome outcome = harness_.solve(a, b);
    EXPECT_EQ(outcome.info[0], k + 1);
    EXPECT_EQ(outcome.info[3], n_ + 1);
    for (std::size_t system = 0; system < 4; ++system) {
      EXPECT_GT(outcome.info[system], 0) << "system " << system;
      EXPECT_TRUE(is_all_nan(outcome.matrices[system], 0)) << "system " << system;
      EXPECT_EQ(is_all_nan(outcome.matrices[system], 1), system != 3) << "system " << system;
    }
    for (std::size_t system = 4; system < a.size(); ++system) {
      EXPECT_EQ(outcome.info[system], 0);
      EXPECT_TRUE(outcome.matrices[system].elements == clean.matrices[system].elements);
    }
    if (problem_.method == Method::qr) return;

    const Outcome factored = harness_.factor(a);
    EXPECT_EQ(harness_.solve_factored(factored, b).info, outcome.info);
    // As in LAPACK, a singular matrix still has its factors. cuBLAS stops at the zero.
    if (!definite && harness_.plan.choice() != Choice::vendor) {
      EXPECT_LE(factor_error(Method::lu, a[0], factored.matrices[0], factored.pivots.data()),
                bound_);
    }
    const Outcome determinants = harness_.log_determinant(a);
    EXPECT_EQ(determinants.info, factored.info);
    const Matrix& singular = determinants.matrices[0];
    EXPECT_TRUE(definite ? is_all_nan(singular, 0)
                         : singular(0, 0).real() == -INFINITY && singular(0, 1) == Wide(0));
    EXPECT_TRUE(is_all_nan(determinants.matrices[1], 0) && is_all_nan(determinants.matrices[1], 1));
  }

  const Harness& harness_;
  Problem problem_;
  std::size_t n_;
  std::size_t rows_;
  long double bound_;
  std::mt19937 random_;
  Batch a_;
};

void test_kernel(const kernstamp::detail::Trial& trial) {
  Problem problem{trial.axis("type") == "f32" ? Type::f32 : Type::f64, Method::lu, trial.size("n")};
  while (trial.axis("method") != to_string(problem.method)) {
    problem.method = static_cast<Method>(static_cast<int>(problem.method) + 1);
  }
  if (problem.method == Method::qr) problem.rows = trial.size("rows");
  const Plan forced = plan(trial.rig.context(), problem, {.kernel = trial.kernel.name}).value();
  test_plan({trial.rig, forced}, static_cast<std::size_t>(trial.size("group")));
}

}  // namespace

void test_plan(const Harness& harness, std::size_t group) {
  if (detail::is_spectral(harness.plan.problem().method)) return test_spectral_plan(harness, group);
  Tester(harness, group).run();
}

}  // namespace kernstamp::solve::checking

KERNSTAMP_TESTER(solve, kernstamp::solve::checking::test_kernel)
