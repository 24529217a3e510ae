// A group's workload has ragged bags about each table's mean, and new indices in each turn.
#pragma once

#include "testing/embedding_bag/workload/group_shape.h"

namespace kernstamp::embedding_bag::workload {

// Lengths are spread evenly from 0 to twice the mean. Rounding at random keeps a fractional mean.
template <class Id>
std::vector<Id> ragged_offsets(const GroupShape& shape, std::mt19937_64& random) {
  std::uniform_real_distribution<double> unit;
  std::vector<Id> offsets = {0};
  for (const TableShape& table : shape.tables) {
    for (std::size_t sample = 0; sample < shape.samples; ++sample) {
      const double length = 2 * table.length * unit(random);
      offsets.push_back(offsets.back() + static_cast<Id>(length + unit(random)));
    }
  }
  return offsets;
}

// One turn's indices follow another's, and all have the same offsets.
template <class Id>
std::vector<Id> draw_indices(const GroupShape& shape, const std::vector<Id>& offsets,
                             std::mt19937_64& random) {
  std::vector<Id> ids;
  ids.reserve(shape.turns * offsets.back());
  for (std::size_t turn = 0; turn < shape.turns; ++turn) {
    for (std::size_t i = 0; i < shape.tables.size(); ++i) {
      Zipf law = law_for(shape.tables[i].rows, shape.tables[i].skew, turn);
      for (Id at = offsets[i * shape.samples]; at < offsets[(i + 1) * shape.samples]; ++at) {
        ids.push_back(static_cast<Id>(law(random)));
      }
    }
  }
  return ids;
}

inline std::size_t outputs_of(const GroupShape& shape) {
  std::size_t columns = 0;
  for (const TableShape& table : shape.tables) columns += table.dim;
  return shape.samples * columns;
}

// These have narrow indices and lengths, since the timed call has wide indices and offsets.
inline void verify_other_modes(Job& job, Group group, GroupShape shape, double tolerance,
                               std::mt19937_64& random) {
  const auto make = [&](const Options& with) { return plan_group(job.context(), group, with); };
  const auto set_mode = [&](Mode mode) {
    for (Feature& feature : group.features) feature.mode = mode;
  };
  shape.samples = std::min(shape.samples, kUntimedBags);
  shape.turns = 1;
  // A table with only empty bags would prove nothing.
  for (TableShape& table : shape.tables) table.length = std::max(table.length, 2.0);
  const std::vector<std::int32_t> offsets = ragged_offsets<std::int32_t>(shape, random);
  const std::vector<std::int32_t> ids = draw_indices(shape, offsets, random);
  std::vector<std::int32_t> lengths(offsets.size() - 1);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = offsets[i + 1] - offsets[i];
  const View<const float> weights = job.input(positive_weights(job, ids.size()));

  group.index = Index::i32;
  for (std::size_t i = 0; i < group.features.size(); ++i) {
    const std::int32_t first = offsets[i * shape.samples];
    if (first < offsets[(i + 1) * shape.samples]) group.features[i].padding_index = ids[first];
  }
  GroupArgs args = {.indices = job.input(ids), .lengths = job.input(lengths)};
  for (const Mode mode : {Mode::sum, Mode::mean, Mode::max, Mode::mean_by_weight}) {
    const bool weighted = mode == Mode::sum || mode == Mode::mean_by_weight;
    set_mode(mode);
    args.weights = weighted ? std::optional(weights) : std::nullopt;
    args.out = job.output<float>(outputs_of(shape), tolerance);
    job.verify(make, args);
  }

  set_mode(Mode::max);  // It is exact, so its rounding to 16 bits is too.
  args.weights.reset();
  args.out = {};
  for (const Output output : {Output::f16, Output::bf16}) {
    group.output = output;
    args.out16 = job.output<std::uint16_t>(outputs_of(shape));
    job.verify(make, args);
  }
}

inline void measure_group(Job& job) {
  constexpr std::size_t kDistinctValues = std::size_t{1} << 15;
  const GroupShape shape = shape_of(job);
  Group group;
  double longest = 4;
  for (const TableShape& table : shape.tables) {
    group.features.push_back(
        random_table(job, table.format, table.dim, table.rows, table.length, kDistinctValues));
    longest = std::max(longest, 2 * table.length);
  }
  std::mt19937_64 random(job.random<std::uint64_t>(1)[0]);
  const std::vector<std::int64_t> offsets = ragged_offsets<std::int64_t>(shape, random);
  const View<const std::int64_t> indices = job.input(draw_indices(shape, offsets, random));
  const auto entries = static_cast<std::size_t>(offsets.back());

  const double tolerance = tolerance_for(longest);
  GroupArgs args = {.offsets = job.input(offsets),
                    .out = job.output<float>(outputs_of(shape), tolerance)};
  const auto make = [&](const Options& with) { return plan_group(job.context(), group, with); };
  // Borrowing one for each call would put work between the calls.
  std::optional<cuda::Buffer<std::byte>> workspace;
  if (job.stream() != nullptr) {
    const std::size_t bytes = make({}).value().workspace_bytes(0).value();
    workspace = cuda::Buffer<std::byte>::allocate(*job.stream(), bytes).value();
    args.workspace = workspace->view();
  }
  const auto in_turn = [&](std::size_t turn) -> const GroupArgs& {
    args.indices = indices.slice(turn * entries, entries);
    return args;
  };
  job.measure(make, in_turn, shape.turns);
  verify_other_modes(job, std::move(group), shape, tolerance, random);
}

}  // namespace kernstamp::embedding_bag::workload
