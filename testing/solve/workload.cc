// The tuner times the fused solve, on symmetric and diagonally dominant systems.
// It verifies the other operations too. QR gets four times as many rows as columns.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <limits>

#include "kernstamp/detail/solve/types.h"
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

// Vectors may differ in sign from the reference's, so any finite ones pass. The tester judges them.
template <class T>
void measure_spectral(Job& job, const solve::Problem& problem) {
  const auto n = static_cast<std::size_t>(problem.n);
  const std::size_t batch = std::min(job.sizes({.batch = 65536}).batch, kMaxElements / (n * n));
  const View<const T> a = job.input(job.random<T>(batch * n * n));
  const View<T> values = job.output<T>(batch * n, 64.0 * std::numeric_limits<T>::epsilon());
  const auto vectors = [&] { return job.output<T>(batch * n * n, 2.0); };
  const View<std::int32_t> info = job.output<std::int32_t>(batch);
  const solve::Operation operation =
      problem.method == solve::Method::eigh
          ? solve::Operation(solve::Eigh{batch, a, values, vectors(), info})
          : solve::Svd{batch, a, vectors(), values, vectors(), info};
  job.measure([&](const Options& options) { return solve::plan(job.context(), problem, options); },
              operation);
}

template <class T>
void measure(Job& job, solve::Type type) {
  const std::size_t n = job.number("n");
  auto method = solve::Method::lu;
  while (job.word("method") != to_string(method)) {
    method = static_cast<solve::Method>(static_cast<int>(method) + 1);
  }
  const std::size_t rows = method == solve::Method::qr ? 4 * n : n;
  const solve::Problem problem = {type, method, static_cast<std::int64_t>(n),
                                  static_cast<std::int64_t>(rows)};
  if (solve::detail::is_spectral(method)) return measure_spectral<T>(job, problem);
  const Sizes sizes = job.sizes({.batch = 65536, .length = 1});
  const std::size_t rhs = std::min(sizes.length, kMaxElements / rows);
  const std::size_t batch = std::min(sizes.batch, kMaxElements / (rows * std::max(n, rhs)));
  std::vector<T> a = job.random<T>(batch * rows * n);
  for (T* system = a.data(); system != a.data() + a.size(); system += rows * n) {
    for (std::size_t i = 0; i < n; ++i) {
      system[i * n + i] += static_cast<T>(n + 1);
      for (std::size_t j = 0; j < i; ++j) system[j * n + i] = system[i * n + j];
    }
  }
  const double tolerance = 8.0 * static_cast<double>(n) * std::numeric_limits<T>::epsilon();
  const solve::Operation operation = solve::Solve{.batch = batch,
                                                  .a = job.input(a),
                                                  .b = job.input(job.random<T>(batch * rows * rhs)),
                                                  .x = job.output<T>(batch * n * rhs, tolerance),
                                                  .rhs = rhs,
                                                  .info = job.output<std::int32_t>(batch)};
  job.measure([&](const Options& options) { return solve::plan(job.context(), problem, options); },
              operation);
  if (method != solve::Method::qr) verify_other_operations(job, problem, std::move(a), tolerance);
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
