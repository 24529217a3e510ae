// The tuner times the fused solve, on symmetric and diagonally dominant systems.
// It verifies the other operations too.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <limits>

#include "kernstamp/solve.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxElements = std::size_t{1} << 25;
constexpr std::size_t kUntimedSystems = 300;

// `a` has the systems that were timed.
template <class T>
void verify_other_operations(Job& job, const solve::Problem& problem, std::vector<T> a,
                             double tolerance) {
  const auto verify = [&](const solve::Operation& operation) {
    job.verify([&](const Options& with) { return solve::plan(job.context(), problem, with); },
               operation);
  };
  const bool is_lu = problem.method == solve::Method::lu;
  const auto n = static_cast<std::size_t>(problem.n);
  const std::size_t batch = std::min(a.size() / (n * n), kUntimedSystems);
  a.resize(batch * n * n);

  // Both triangles of these are well conditioned, so they can stand for factors.
  std::vector<T> factors = a;
  for (T& value : factors) value /= static_cast<T>(n + 1);
  std::vector<std::int32_t> pivots(is_lu ? batch * n : 0, static_cast<std::int32_t>(n));
  verify(solve::SolveFactored{.batch = batch,
                              .factors = job.input(factors),
                              .pivots = job.input(pivots),
                              .b = job.input(job.random<T>(batch * n)),
                              .x = job.output<T>(batch * n, tolerance),
                              .info = job.output<std::int32_t>(batch)});

  // With its first row moved to the end, LU must pivot at every step.
  for (T* system = a.data(); is_lu && system != a.data() + a.size(); system += n * n)
    std::rotate(system, system + n, system + n * n);
  const View<const T> systems = job.input(a);
  verify(solve::Factor{.batch = batch,
                       .a = systems,
                       .factors = job.in_place(a, tolerance),  // Cholesky writes one triangle
                       .pivots = job.output<std::int32_t>(pivots.size()),
                       .info = job.output<std::int32_t>(batch)});
  verify(solve::Invert{.batch = batch,
                       .a = systems,
                       .inverse = job.output<T>(a.size(), tolerance),
                       .info = job.output<std::int32_t>(batch)});
  verify(solve::LogDeterminant{.batch = batch,
                               .a = systems,
                               .log_abs = job.output<T>(batch, tolerance),
                               .sign = job.output<T>(batch),
                               .info = job.output<std::int32_t>(batch)});
}

template <class T>
void measure(Job& job, solve::Type type) {
  const std::size_t n = job.number("n");
  const Sizes sizes = job.sizes({.batch = 65536, .length = 1});
  const std::size_t rhs = std::min(sizes.length, kMaxElements / n);
  const std::size_t batch = std::min(sizes.batch, kMaxElements / (n * std::max(n, rhs)));
  std::vector<T> a = job.random<T>(batch * n * n);
  for (T* system = a.data(); system != a.data() + a.size(); system += n * n) {
    for (std::size_t i = 0; i < n; ++i) {
      system[i * n + i] += static_cast<T>(n + 1);
      for (std::size_t j = 0; j < i; ++j) system[j * n + i] = system[i * n + j];
    }
  }
  const double tolerance = 8.0 * static_cast<double>(n) * std::numeric_limits<T>::epsilon();
  const solve::Operation operation = solve::Solve{.batch = batch,
                                                  .a = job.input(a),
                                                  .b = job.input(job.random<T>(batch * n * rhs)),
                                                  .x = job.output<T>(batch * n * rhs, tolerance),
                                                  .rhs = rhs,
                                                  .info = job.output<std::int32_t>(batch)};
  const auto method = job.word("method") == "lu" ? solve::Method::lu : solve::Method::cholesky;
  const solve::Problem problem = {type, method, static_cast<std::int64_t>(n)};
  job.measure([&](const Options& options) { return solve::plan(job.context(), problem, options); },
              operation);
  verify_other_operations(job, problem, std::move(a), tolerance);
}

}  // namespace

void workload(Job& job) {
  if (job.word("type") == "f32") {
    measure<float>(job, solve::Type::f32);
  } else {
    measure<double>(job, solve::Type::f64);
  }
}

}  // namespace kernstamp::family
