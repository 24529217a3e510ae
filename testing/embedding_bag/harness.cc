#include "testing/embedding_bag/harness.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr float kPoison = -12288;  // every Output holds it

IndexView place_integers(Rig& rig, const std::vector<std::int64_t>& values, bool wide,
                         Rig::Guard guard) {
  if (wide) return rig.place(values, guard);
  return rig.place(std::vector<std::int32_t>(values.begin(), values.end()), guard);
}

template <class Element>
AnyView place_as(Rig& rig, const std::vector<std::int64_t>& values, Rig::Guard guard) {
  return rig.place(std::vector<Element>(values.begin(), values.end()), guard);
}

AnyView place_mask(Rig& rig, const std::vector<std::int64_t>& mask, const Layout& layout) {
  if (layout.mask_bytes == 1) return place_as<std::uint8_t>(rig, mask, layout.guard);
  if (layout.mask_bytes == 2) return place_as<std::int16_t>(rig, mask, layout.guard);
  if (layout.mask_bytes == 4) return place_as<std::int32_t>(rig, mask, layout.guard);
  return rig.place(mask, layout.guard);
}

Args place_inputs(Rig& rig, const Problem& problem, const KnownTable& table, const Batch& batch,
                  const Layout& layout) {
  std::vector<std::int64_t> offsets(batch.lengths.size() + 1);
  std::partial_sum(batch.lengths.begin(), batch.lengths.end(), offsets.begin() + 1);
  if (!layout.include_last_offset) offsets.pop_back();
  Args args{.include_last_offset = layout.include_last_offset, .normalize = batch.normalize};
  if (!batch.mask.empty()) args.mask = place_mask(rig, batch.mask, layout);
  args.table = rig.place(table.bytes(layout.gap), layout.guard, layout.shift);
  args.row_stride_bytes = layout.gap == 0 ? 0 : table.packed[0].size() + layout.gap;
  args.scale_bias = rig.place(table.scale_bias, layout.guard, layout.shift);
  args.indices = place_integers(rig, batch.indices, problem.index == Index::i64, layout.guard);
  if (problem.mode != Mode::unpooled && layout.fixed) {
    args.bag_size = batch.lengths.at(0);
  } else if (problem.mode != Mode::unpooled) {
    (layout.lengths ? args.lengths : args.offsets) = place_integers(
        rig, layout.lengths ? batch.lengths : offsets, layout.wide_bounds, layout.guard);
  }
  if (!batch.weights.empty()) {
    (batch.positional ? args.positional_weights : args.weights) =
        rig.place(batch.weights, layout.guard);
  }
  args.padding_index = batch.padding;
  args.pruning.minus_one = batch.minus_one;
  if (batch.map) args.pruning.map = rig.place(*batch.map, layout.guard);
  if (batch.skip_bad) {
    args.bad_index = BadIndex::skip;
    args.skipped = rig.place(std::vector<std::int64_t>{-1});
  }
  return args;
}

Status run_as_group(Rig& rig, const Subject& subject, const Args& args) {
  const auto& [format, dim, index, mode, output] = subject.problem;
  const Feature feature{format,          dim,  args.table,         args.row_stride_bytes,
                        args.scale_bias, mode, args.padding_index, args.pruning,
                        args.bag_size};
  return rig.run(
      plan_group(rig.context(), {{feature}, index, output}, {subject.kernel}).value(),
      GroupArgs{args.indices, args.offsets, args.lengths, args.weights, args.out, args.out16,
                args.out_stride, args.bad_index, args.skipped, args.threads});
}

}  // namespace

Outcome run(Rig& rig, const Subject& subject, const KnownTable& table, const Batch& batch,
            const Layout& layout) {
  rig.clear();
  const Output output = subject.problem.output;
  Args args = place_inputs(rig, subject.problem, table, batch, layout);
  const std::size_t stride = table.dim + layout.out_gap;
  const std::size_t size = batch.lengths.size() * stride - layout.out_gap;
  if (layout.out_gap != 0) args.out_stride = stride;
  if (output == Output::f32) {
    args.out = rig.place(std::vector(size, kPoison), layout.guard, layout.shift);
  } else {
    const std::uint16_t poison = output == Output::f16 ? 0xF200 : 0xC640;
    args.out16 = rig.place(std::vector(size, poison), layout.guard, layout.shift);
  }

  Outcome outcome;
  for (int share = 0; share < layout.shares && outcome.status.ok(); ++share) {
    if (layout.shares > 1) args.threads = {layout.shares, share};
    outcome.status =
        subject.as_group
            ? run_as_group(rig, subject, args)
            : rig.run(plan(rig.context(), subject.problem, {subject.kernel}).value(), args);
    if (batch.skip_bad) outcome.skipped += rig.fetch(args.skipped).at(0);
  }

  std::vector<float> all = rig.fetch(args.out);
  for (const std::uint16_t bits : rig.fetch(args.out16)) {
    all.push_back(static_cast<float>(value_of(output, bits)));
  }
  for (std::size_t i = 0; i < size; ++i) {
    if (i % stride < static_cast<std::size_t>(table.dim)) {
      outcome.out.push_back(all[i]);
    } else {
      EXPECT_EQ(all[i], kPoison) << "a gap was written, at " << i;
    }
  }
  return outcome;
}

std::vector<std::int64_t> lengths_around(std::int64_t reach) {
  return {0, 1, 2, reach - 1, reach, reach + 1, 2 * reach + 3, 0, 3, 5};
}

Batch draw_batch(std::vector<std::int64_t> lengths, Weights weights, bool padded,
                 std::mt19937& random) {
  Batch batch{.lengths = std::move(lengths)};
  std::shuffle(batch.lengths.begin(), batch.lengths.end(), random);
  if (padded) batch.padding = random() % kRows;
  for (const std::int64_t length : batch.lengths) {
    for (std::int64_t j = 0; j < length; ++j) {
      const bool pad = padded && (length == 2 || random() % 4 == 0);
      batch.indices.push_back(pad ? batch.padding.value_or(0)
                                  : static_cast<std::int64_t>(random() % kRows));
    }
  }
  // The table's ends lie against the guard pages.
  batch.indices.front() = 0;
  batch.indices.back() = kRows - 1;
  batch.positional = weights == Weights::positional;
  if (weights != Weights::none) {
    const std::int64_t longest = *std::max_element(batch.lengths.begin(), batch.lengths.end());
    batch.weights.resize(batch.positional ? longest : batch.indices.size());
  }
  for (float& weight : batch.weights) weight = std::uniform_real_distribution(-2.0F, 2.0F)(random);
  return batch;
}

void expect_within_contract(const Outcome& got, const std::vector<Expected>& expected,
                            std::int64_t dim) {
  KERNSTAMP_ASSERT_OK(got.status);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(got.out[i], expected[i].value, expected[i].tolerance)
        << "bag " << i / dim << ", column " << i % dim;
  }
}

bool same_bits(const Outcome& a, const Outcome& b) {
  return std::equal(a.out.begin(), a.out.end(), b.out.begin(), b.out.end(), [](float x, float y) {
    return std::bit_cast<std::uint32_t>(x) == std::bit_cast<std::uint32_t>(y);
  });
}

}  // namespace kernstamp::embedding_bag::detail
