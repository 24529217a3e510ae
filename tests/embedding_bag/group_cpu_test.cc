// Many tables in one call on the CPU, against the same look-ups made one table at a time.
#include <algorithm>
#include <numeric>
#include <random>

#include "embedding_bag/fixture.h"
#include "testing/embedding_bag/oracle.h"

namespace kernstamp::embedding_bag {
namespace {

constexpr std::int64_t kRows = 11;

class CpuGroups : public LookupTest {
 protected:
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  Feature draw_feature(bool weighted, bool fixed) {
    constexpr std::int64_t kDims[] = {4, 12, 16, 32, 132};
    const auto format = static_cast<Table>(below(10));
    const detail::KnownTable table(format, kRows, kDims[below(5)], random_);
    const std::size_t gap = below(3);
    const auto mode = static_cast<Mode>(below(4));
    return {.format = format,
            .dim = table.dim,
            .table = rig().place(table.bytes(gap)),
            .row_stride_bytes = table.packed[0].size() + gap,
            .scale_bias = rig().place(table.scale_bias),
            .mode = weighted && mode == Mode::max ? Mode::sum : mode,
            .padding_index = below(3) == 0 ? std::optional(below(kRows)) : std::nullopt,
            .pruning = {.minus_one = below(3) == 0},
            .bag_size = fixed ? 1 + below(9) : 0};
  }

  std::mt19937 random_{5};
};

TEST_P(CpuGroups, GiveTheBitsOfSingleLookups) {
  for (int trial = 0; trial < 48; ++trial) {
    SCOPED_TRACE(trial);
    rig().clear();
    const bool weighted = below(2) == 0;
    const bool fixed = trial % 3 == 0;
    const std::size_t samples = 1 + below(trial % 2 == 0 ? 4 : 90);
    Group group{.output = static_cast<Output>(below(3))};
    Integers indices;
    Integers lengths;
    for (std::int64_t count = 1 + below(7); count > 0; --count) {
      group.features.push_back(draw_feature(weighted, fixed));
      for (std::size_t b = 0; b < samples; ++b) {
        lengths.push_back(fixed ? group.features.back().bag_size : below(9));
        for (std::int64_t j = 0; j < lengths.back(); ++j) indices.push_back(below(kRows + 2) - 1);
      }
    }
    Integers offsets(lengths.size() + 1);
    std::partial_sum(lengths.begin(), lengths.end(), offsets.begin() + 1);
    Floats weights(indices.size());
    for (float& weight : weights) weight = static_cast<float>(below(99)) / 7;
    const auto weights_from = [&](std::size_t first, std::size_t count) {
      return weighted ? std::optional(View<const float>(weights).slice(first, count))
                      : std::nullopt;
    };

    register_kernels(rig().context()).throw_if_error();
    const GroupPlan planned = plan_group(rig().context(), group).value();
    const std::size_t stride = planned.columns() + below(3);
    const bool wide = group.output == Output::f32;
    Floats out(wide ? samples * stride : 0);
    std::vector<std::uint16_t> out16(wide ? 0 : samples * stride);
    Floats expected = out;
    std::vector<std::uint16_t> expected16 = out16;
    std::int64_t skipped = 0;
    std::int64_t expected_skips = 0;
    std::size_t column = 0;
    for (std::size_t f = 0; f < group.features.size(); ++f) {
      const Feature& feature = group.features[f];
      const std::size_t first = offsets[f * samples];
      const std::size_t count = offsets[(f + 1) * samples] - first;
      const Problem problem{feature.format, feature.dim, Index::i64, feature.mode, group.output};
      KERNSTAMP_ASSERT_OK(plan(rig().context(), problem)
                              .value()
                              .run({.table = feature.table,
                                    .row_stride_bytes = feature.row_stride_bytes,
                                    .scale_bias = feature.scale_bias,
                                    .indices = View(indices).slice(first, count),
                                    .lengths = View(lengths).slice(f * samples, samples),
                                    .weights = weights_from(first, count),
                                    .padding_index = feature.padding_index,
                                    .out = View(expected).slice(column),
                                    .out16 = View(expected16).slice(column),
                                    .out_stride = stride,
                                    .pruning = feature.pruning,
                                    .bad_index = BadIndex::skip,
                                    .skipped = {&skipped, 1}}));
      expected_skips += skipped;
      column += feature.dim;
    }

    GroupArgs args{.indices = rig().place(indices),
                   .weights = weights_from(0, indices.size()),
                   .out = out,
                   .out16 = out16,
                   .out_stride = stride,
                   .bad_index = BadIndex::skip,
                   .skipped = {&skipped, 1}};
    if (trial % 3 == 1) args.offsets = rig().place(offsets);
    if (trial % 3 == 2) args.lengths = rig().place(lengths);
    const int shares = 1 + static_cast<int>(below(5));
    for (int share = 0; share < shares; ++share) {
      args.threads = {shares, share};
      KERNSTAMP_ASSERT_OK(planned.run(args));
      expected_skips -= skipped;
    }
    EXPECT_TRUE(out == expected && out16 == expected16);
    EXPECT_EQ(expected_skips, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuGroups, cpu_targets(), CpuGroups::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
