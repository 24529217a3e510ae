// One table's workload has bags whose lengths vary about the mean, and new indices in each turn.
#pragma once

#include "testing/embedding_bag/workload/inputs.h"

namespace kernstamp::embedding_bag::workload {

// Pools the first few bags of `timed`, whose offsets and indices are given on the host.
template <class Id>
void verify_other_modes(Job& job, Problem problem, const Args& timed, std::vector<Id> offsets,
                        std::vector<Id> ids, double tolerance) {
  const auto make = [&](const Options& with) { return plan(job.context(), problem, with); };
  const auto dim = static_cast<std::size_t>(problem.dim);
  const std::size_t bags = std::min(offsets.size() - 1, kUntimedBags);
  offsets.resize(bags + 1);
  ids.resize(static_cast<std::size_t>(offsets.back()));
  const View<const float> weights = job.input(positive_weights(job, ids.size()));
  const View<const Id> indices = job.input(ids);

  Args args = {.table = timed.table,
               .scale_bias = timed.scale_bias,
               .indices = indices.slice(0, bags),
               .out = job.output<float>(bags * dim, tolerance)};
  problem.mode = Mode::unpooled;
  job.verify(make, args);

  args.indices = indices;
  args.offsets = job.input(offsets);
  args.padding_index = ids.back();
  for (const Mode mode : {Mode::sum, Mode::mean, Mode::max, Mode::mean_by_weight}) {
    const bool weighted = mode == Mode::sum || mode == Mode::mean_by_weight;
    problem.mode = mode;
    args.weights = weighted ? std::optional(weights) : std::nullopt;
    args.out = job.output<float>(bags * dim, tolerance);
    job.verify(make, args);
  }

  problem.mode = Mode::max;  // It is exact, so its rounding to 16 bits is too.
  args.weights.reset();
  args.out = {};
  for (const Output output : {Output::f16, Output::bf16}) {
    problem.output = output;
    args.out16 = job.output<std::uint16_t>(bags * dim);
    job.verify(make, args);
  }
}

template <class Id>
void measure_table(Job& job, Index index) {
  constexpr std::size_t kDistinctValues = std::size_t{1} << 20;
  const std::size_t dim = job.number("dim");
  const Problem problem = {table_named(job.word("table")).value(), static_cast<std::int64_t>(dim),
                           index};
  const Sizes sizes = job.sizes(kUsualSizes);
  const std::size_t rows =
      std::min(sizes.rows, kMaxTableBytes / row_bytes(problem.table, problem.dim).value());
  const std::size_t length = std::min(sizes.length, kMaxEntries);
  const std::size_t bags =
      std::min({sizes.batch, kMaxEntries / length, kMaxTableBytes / (4 * dim)});
  const Feature table =
      random_table(job, problem.table, dim, rows, static_cast<double>(length), kDistinctValues);

  std::mt19937_64 random(job.random<std::uint64_t>(1)[0]);
  std::vector<Id> offsets(bags + 1);
  for (std::size_t bag = 0; bag <= bags; ++bag) {
    const std::size_t slack = bag % bags == 0 ? 0 : random() % (length / 2 + 1);
    offsets[bag] = static_cast<Id>(bag * length + slack);
  }
  // There are enough turns to come back to a row only after most of the table.
  const std::size_t entries = bags * length;
  const std::size_t turns = std::min(4 * rows, kMaxEntries) / entries + 2;
  std::optional<double> skew;
  if (job.has("skew")) skew = std::stod(job.word("skew"));
  Zipf laws[] = {law_for(rows, skew, 0), law_for(rows, skew, 1)};
  std::vector<Id> ids(turns * entries);
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ids[i] = static_cast<Id>(laws[i / entries % 2](random));
  }
  const View<const Id> indices = job.input(ids);

  const double tolerance = tolerance_for(static_cast<double>(length));
  Args args = {.table = table.table,
               .scale_bias = table.scale_bias,
               .offsets = job.input(offsets),
               .out = job.output<float>(bags * dim, tolerance)};
  const auto make = [&](const Options& with) { return plan(job.context(), problem, with); };
  // Borrowing one for each call would put work between the calls.
  std::optional<cuda::Buffer<std::byte>> workspace;
  if (job.stream() != nullptr) {
    const std::size_t bytes = make({}).value().workspace_bytes(0).value();
    workspace = cuda::Buffer<std::byte>::allocate(*job.stream(), bytes).value();
    args.workspace = workspace->view();
  }
  const auto in_turn = [&](std::size_t turn) -> const Args& {
    args.indices = indices.slice(turn * entries, entries);
    return args;
  };
  job.measure(make, in_turn, turns);
  verify_other_modes(job, problem, args, std::move(offsets), std::move(ids), tolerance);
}

}  // namespace kernstamp::embedding_bag::workload
