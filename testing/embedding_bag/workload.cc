// The tuner times sums over uniform indices, in bags whose lengths vary about the mean.
// It verifies the other modes too.
#include "kernstamp/family/workload.h"
#include "testing/embedding_bag/table_named.h"

#include <algorithm>
#include <optional>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::family {
namespace {

namespace eb = embedding_bag;

constexpr std::size_t kMaxBytes = std::size_t{512} << 20;  // of a table or output: past any cache
constexpr std::size_t kMaxEntries = std::size_t{1} << 22;
constexpr std::size_t kUntimedBags = 64;
constexpr std::size_t kDistinctBytes = std::size_t{4} << 20;

// Quantising every row would take longer than the timing.
template <class T>
std::vector<T> repeated(std::vector<T> values, std::size_t size) {
  const std::size_t period = values.size();
  values.resize(size);
  for (std::size_t at = period; period != 0 && at < size; at += period) {
    std::copy_n(values.begin(), std::min(period, size - at), values.begin() + at);
  }
  return values;
}

// Pools the first few bags of `timed`, whose offsets and indices are given on the host.
template <class Index>
void verify_other_modes(Job& job, eb::Problem problem, const eb::Args& timed,
                        std::vector<Index> offsets, std::vector<Index> ids, double tolerance) {
  const auto plan = [&](const Options& with) { return eb::plan(job.context(), problem, with); };
  const auto dim = static_cast<std::size_t>(problem.dim);
  const std::size_t bags = std::min(offsets.size() - 1, kUntimedBags);
  offsets.resize(bags + 1);
  ids.resize(static_cast<std::size_t>(offsets.back()));
  std::vector<float> positive = job.random<float>(ids.size());
  for (float& weight : positive) weight = 0.75F + weight / 4;
  const View<const float> weights = job.input(positive);
  const View<const Index> indices = job.input(ids);

  eb::Args args = {.table = timed.table,
                   .scale_bias = timed.scale_bias,
                   .indices = indices.slice(0, bags),
                   .out = job.output<float>(bags * dim, tolerance)};
  problem.mode = eb::Mode::unpooled;
  job.verify(plan, args);

  args.indices = indices;
  args.offsets = job.input(offsets);
  args.padding_index = ids.back();
  for (const eb::Mode mode :
       {eb::Mode::sum, eb::Mode::mean, eb::Mode::max, eb::Mode::mean_by_weight}) {
    const bool weighted = mode == eb::Mode::sum || mode == eb::Mode::mean_by_weight;
    problem.mode = mode;
    args.weights = weighted ? std::optional(weights) : std::nullopt;
    args.out = job.output<float>(bags * dim, tolerance);
    job.verify(plan, args);
  }

  problem.mode = eb::Mode::max;  // it is exact, so its rounding to 16 bits is too
  args.weights.reset();
  args.out = {};
  for (const eb::Output output : {eb::Output::f16, eb::Output::bf16}) {
    problem.output = output;
    args.out16 = job.output<std::uint16_t>(bags * dim);
    job.verify(plan, args);
  }
}

template <class Index>
void measure(Job& job, const eb::Problem& problem) {
  const auto dim = static_cast<std::size_t>(problem.dim);
  const std::size_t row_bytes = *eb::row_bytes(problem.table, problem.dim);
  const Sizes sizes = job.sizes({.batch = 512, .rows = 100'000, .length = 20});
  const std::size_t rows = std::min(sizes.rows, kMaxBytes / row_bytes);
  const std::size_t length = std::min(sizes.length, kMaxEntries);
  const std::size_t bags = std::min({sizes.batch, kMaxEntries / length, kMaxBytes / (4 * dim)});

  const std::size_t distinct = std::min(rows, (kDistinctBytes / (4 * dim) - 1) | 1);
  std::vector<std::uint8_t> packed(distinct * row_bytes);
  std::vector<float> pairs(problem.table == eb::Table::u8 ? 2 * distinct : 0);
  const std::vector<float> values = job.random<float>(distinct * dim);
  eb::quantize(problem.table, problem.dim, values, packed, pairs).throw_if_error();

  std::vector<Index> offsets = job.random<Index>(bags + 1);
  for (std::size_t bag = 0; bag <= bags; ++bag) {
    const std::size_t slack = bag % bags == 0 ? 0 : std::size_t(offsets[bag]) % (length / 2 + 1);
    offsets[bag] = static_cast<Index>(bag * length + slack);
  }
  // There are enough turns to come back to a row only after most of the table.
  const std::size_t entries = bags * length;
  const std::size_t turns = std::min(4 * rows, kMaxEntries) / entries + 2;
  std::vector<Index> ids = job.random<Index>(turns * entries);
  for (Index& id : ids) id = static_cast<Index>(static_cast<std::size_t>(id) % rows);
  const View<const Index> indices = job.input(ids);

  const std::size_t pair_count = pairs.empty() ? 0 : 2 * rows;
  const double tolerance = 2e-6 * static_cast<double>(length);
  eb::Args args = {.table = job.input(repeated(std::move(packed), rows * row_bytes)),
                   .scale_bias = job.input(repeated(std::move(pairs), pair_count)),
                   .offsets = job.input(offsets),
                   .out = job.output<float>(bags * dim, tolerance)};
  // Borrowing one for each call would take the host longer than a small batch takes the GPU.
  std::optional<cuda::Buffer<std::byte>> workspace;
  if (job.stream() != nullptr) {
    const std::size_t bytes = *eb::plan(job.context(), problem)->workspace_bytes(0);
    args.workspace =
        workspace.emplace(*cuda::Buffer<std::byte>::allocate(*job.stream(), bytes)).view();
  }
  job.measure([&](const Options& options) { return eb::plan(job.context(), problem, options); },
              [&](std::size_t turn) -> const eb::Args& {
                args.indices = indices.slice(turn * entries, entries);
                return args;
              },
              turns);
  verify_other_modes(job, problem, args, std::move(offsets), std::move(ids), tolerance);
}

}  // namespace

void workload(Job& job) {
  const bool wide = job.word("index") == "i64";
  const eb::Problem problem = {.table = eb::table_named(job.word("table")),
                               .dim = static_cast<std::int64_t>(job.number("dim")),
                               .index = wide ? eb::Index::i64 : eb::Index::i32};
  (wide ? measure<std::int64_t> : measure<std::int32_t>)(job, problem);
}

}  // namespace kernstamp::family
