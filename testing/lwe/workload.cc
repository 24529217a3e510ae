// The tuner times a keyswitch of random words or, with no levels, an expansion.
// It verifies the other operations too.
#include "kernstamp/family/workload.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernstamp/lwe.h"

namespace kernstamp::family {
namespace {

constexpr std::size_t kMaxBatch = 1024;  // the reference takes seconds for these
constexpr std::size_t kUntimedBatch = 37;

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
  const std::size_t few = std::min(batch, kUntimedBatch);
  const auto list_of = [&](std::size_t count) {
    return job.input(job.random<In>((count + n - 1) / n * n + count));
  };
  const auto verify_rerandomize = [&](std::size_t dimension, const lwe::KeyView& key) {
    job.verify(plan,
               lwe::Rerandomize{.ciphertexts = job.in_place(job.random<In>(few * (dimension + 1))),
                                .zeros = list_of(few),
                                .key = key});
  };
  if (levels == 0) {
    job.measure(plan, lwe::Expand{.list = list_of(batch), .out = job.output<In>(batch * (n + 1))});
    if (sizeof(In) == 8) verify_rerandomize(n, {});
    return;
  }
  // Every schedule reads a prepared key in the same layout.
  const lwe::Plan any = *plan({});
  const auto plain = job.input(job.random<Out>(n * levels * (sizes.length + 1)));
  const lwe::Key key = *(job.stream() ? any.prepare(plain, *job.stream()) : any.prepare(plain));
  const View<const In> in = job.input(job.random<In>(batch * (n + 1)));
  job.measure(plan, lwe::Keyswitch{
                        .in = in, .key = key, .out = job.output<Out>(batch * (sizes.length + 1))});

  std::vector<std::int64_t> backwards(few);
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  job.verify(plan, lwe::Keyswitch{.in = in.slice(0, few * (n + 1)),
                                  .key = key,
                                  .out = job.output<Out>(few * (sizes.length + 1)),
                                  .out_index = job.input(backwards)});
  if (!std::has_single_bit(n)) return;  // no compact list has such a dimension
  job.verify(plan, lwe::Expand{.list = list_of(few), .out = job.output<In>(few * (n + 1))});
  if (sizeof(Out) == 8) verify_rerandomize(sizes.length, key);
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
