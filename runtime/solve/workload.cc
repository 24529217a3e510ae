// What the tuner times: the fused solve, on symmetric and diagonally dominant systems.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <limits>

#include "kernstamp/solve.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxElements = std::size_t{1} << 25;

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
