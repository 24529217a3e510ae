// Many tables in one call, against the same look-ups made one table at a time.
#include <algorithm>
#include <numeric>
#include <random>

#include "embedding_bag/fixture.h"
#include "embedding_bag/testing/oracle.h"

namespace kernstamp::embedding_bag {
namespace {

constexpr std::int64_t kRows = 11;

class Groups : public LookupTest {
 protected:
  Result<GroupPlan> plan_of(const Group& group) const {
    register_kernels(rig().context()).throw_if_error();
    return plan_group(rig().context(), group);
  }

  // Two features on the rows 1, 5, 9, -3, and one on 10, 20 between them.
  [[nodiscard]] Group three() const {
    const Feature shared{.dim = 2, .table = rig().place(spread({1, 5, 9, -3}, 2))};
    return {{shared, {.dim = 1, .table = rig().place(Floats{10, 20})}, shared}};
  }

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

TEST_P(Groups, FeaturesShareTablesAndLieSideBySide) {
  const GroupPlan group = plan_of(three()).value();
  EXPECT_EQ(group.columns(), 5);
  EXPECT_EQ(group.plans().at(1).target(), GetParam());
  const Integers indices = {0, 1, 2, 1, 3, 3};
  const Integers offsets = {0, 2, 3, 3, 4, 5, 6};
  Floats out(11, kUnwritten);
  KERNSTAMP_ASSERT_OK(
      group.run({.indices = indices, .offsets = offsets, .out = out, .out_stride = 6}));
  EXPECT_EQ(out, (Floats{6, 6, 0, -3, -3, kUnwritten, 9, 9, 20, -3, -3}));
  KERNSTAMP_ASSERT_OK(group.run({}));
}

TEST_P(Groups, GiveTheBitsOfSingleLookups) {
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

    const GroupPlan planned = plan_of(group).value();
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

TEST_P(Groups, FaultsNameTheirPlace) {
  const GroupPlan group = plan_of(three()).value();
  const auto error = [&](const Integers& indices, const Integers& offsets,
                         const Integers& lengths) {
    return group
        .run({.indices = rig().place(indices),
              .offsets = rig().place(offsets),
              .lengths = rig().place(lengths),
              .out = rig().place(Floats(10))})
        .message();
  };
  EXPECT_EQ(error({2, 2, 9}, {0, 1, 1, 1, 2, 3, 3}, {}),
            "feature 1, bag 3, position 1: index 2 is outside the table");
  EXPECT_EQ(error({0, 0}, {0, 9, 1, 2}, {}), "bag 0, position 1: offset 9 is past the 2 indices");
  EXPECT_EQ(error({0, 0}, {0, 2, 1, 2}, {}),
            "bag 1, position 2: offset 1 is below the one before, 2");
  EXPECT_EQ(error({0, 0}, {1, 1, 1, 2}, {}),
            "bag 0, position 0: the first offset is 1, and must be 0");
  EXPECT_EQ(error({0, 0}, {}, {3, -1, 0}), "bag 0, position 0: length 3 runs past the 2 indices");
  EXPECT_EQ(error({0, 0}, {}, {1, 0, 0}),
            "bag 2, position 2: the lengths add up to 1, but there are 2 indices");
  EXPECT_EQ(error({0}, {}, {1, 0}), "the 2 bags are not a multiple of the 3 features");
  EXPECT_EQ(error({}, {}, Integers(9)), "out: 15 elements are required, but it has 10");
}

TEST_P(Groups, Refusals) {
  const auto error = [&](const auto& spoil) {
    Group group = three();
    spoil(group.features[1]);
    return plan_of(group).status().message();
  };
  EXPECT_EQ(plan_of({}).status().message(), "the group has no feature");
  EXPECT_EQ(error([](Feature& f) { f.dim = 3; }),
            "feature 1: table: its 8 bytes are not whole rows of 12 at a stride of 12");
  EXPECT_EQ(error([](Feature& f) { f.mode = Mode::unpooled; }),
            "feature 1: Mode::unpooled needs a plan of its own");
  EXPECT_EQ(error([](Feature& f) { f.bag_size = 2; }),
            "feature 1: set bag_size on every feature, or on none");

  Floats table(5);
  const Floats no_weights;
  const GroupPlan group = plan_of({{{.dim = 5, .table = table, .mode = Mode::max}}}).value();
  EXPECT_EQ(group.run({.out = table}).message(), "feature 0: its memory overlaps out or skipped");
  EXPECT_EQ(group.run({.weights = no_weights}).message(), "feature 0: Mode::max takes no weights");
}

INSTANTIATE_TEST_SUITE_P(, Groups, cpu_targets(), Groups::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
