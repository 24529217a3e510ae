// What the tuner times: a keyswitch of random words or, with no levels, an expansion.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <bit>

#include "kernstamp/lwe.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxBatch = 1024;  // the reference takes seconds for these

template <class In, class Out>
void measure(Job& job) {
  const Sizes sizes = job.sizes({.batch = 64, .rows = 2048, .length = 918});
  const std::size_t batch = std::min(sizes.batch, kMaxBatch);
  const std::size_t levels = job.number("levels");
  const lwe::Problem problem = {.input_dimension = levels ? sizes.rows : std::bit_floor(sizes.rows),
                                .output_dimension = levels ? sizes.length : 0,
                                .base_log = static_cast<int>(job.number("base_log")),
                                .levels = static_cast<int>(levels),
                                .input_bits = 8 * sizeof(In),
                                .output_bits = 8 * sizeof(Out)};
  const auto plan = [&](const Options& options) {
    return lwe::plan(job.context(), problem, options);
  };
  const std::size_t n = problem.input_dimension;
  if (levels == 0) {
    const std::size_t masks = (batch + n - 1) / n * n;
    job.measure(plan, lwe::Expand{.list = job.input(job.random<In>(masks + batch)),
                                  .out = job.output<In>(batch * (n + 1))});
    return;
  }
  // Every schedule reads a prepared key in the same layout.
  const lwe::Plan any = *plan({});
  const auto plain = job.input(job.random<Out>(n * levels * (sizes.length + 1)));
  const lwe::Key key = *(job.stream() ? any.prepare(plain, *job.stream()) : any.prepare(plain));
  job.measure(plan, lwe::Keyswitch{.in = job.input(job.random<In>(batch * (n + 1))),
                                   .key = key,
                                   .out = job.output<Out>(batch * (sizes.length + 1))});
}

}  // namespace

void workload(Job& job) {
  const std::string& words = job.word("words");
  if (words == "u64") {
    measure<std::uint64_t, std::uint64_t>(job);
  } else if (words == "u64_u32") {
    measure<std::uint64_t, std::uint32_t>(job);
  } else {
    measure<std::uint32_t, std::uint32_t>(job);
  }
}

}  // namespace kernstamp::family
