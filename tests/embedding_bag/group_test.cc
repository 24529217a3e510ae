// Many tables in one call, on every target.
#include <random>
#include <span>
#include <tuple>

#include "embedding_bag/fixture.h"
#include "testing/embedding_bag/oracle.h"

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

  // Adds to `bad` the indices that it puts out of range.
  std::tuple<Feature, detail::KnownTable, detail::Batch> draw(std::size_t samples, bool weighted,
                                                              bool fixed, std::int64_t& bad) {
    constexpr std::int64_t kDims[] = {4, 12, 16, 32, 128, 132, 272};
    const auto format = static_cast<Table>(below(10));
    const detail::KnownTable table(format, kRows, kDims[below(7)], random_);
    const auto length = [&] { return below(12) == 0 ? 250 + below(300) : below(40); };
    const std::size_t gap = below(3) == 0 ? 1 + below(4) : 0;
    const auto mode = static_cast<Mode>(below(4));
    detail::Batch batch{.minus_one = below(2) == 0, .skip_bad = true};
    if (below(3) == 0) batch.padding = below(kRows);
    if (below(3) == 0) batch.map = {3, -1, 10, 0, 0, 1, 2, -1, 9, 8, 7};
    Feature feature{.format = format,
                    .dim = table.dim,
                    .table = rig().place(table.bytes(gap)),
                    .row_stride_bytes = table.packed[0].size() + gap,
                    .scale_bias = rig().place(table.scale_bias),
                    .mode = weighted && mode == Mode::max ? Mode::sum : mode,
                    .padding_index = batch.padding,
                    .pruning = {.minus_one = batch.minus_one},
                    .bag_size = fixed ? 1 + length() : 0};
    if (batch.map) feature.pruning.map = rig().place(*batch.map);
    while (batch.lengths.size() < samples) {
      for (std::int64_t n = batch.lengths.emplace_back(fixed ? feature.bag_size : length()); n > 0;
           --n) {
        const std::int64_t index = batch.indices.emplace_back(below(kRows + 2) - 1);
        bad += index == kRows || (index == -1 && !batch.minus_one) ? 1 : 0;
        if (weighted) batch.weights.push_back(static_cast<float>(below(99)) / 8);
      }
    }
    return {feature, table, batch};
  }

  std::mt19937 random_{5};
};

TEST_P(Groups, FeaturesShareTablesAndLieSideBySide) {
  const GroupPlan group = plan_of(three()).value();
  EXPECT_EQ(group.columns(), 5);
  EXPECT_EQ(group.plans().size(), GetParam() == Target::cuda ? 0U : 3U);
  for (const Plan& each : group.plans()) EXPECT_EQ(each.target(), GetParam());
  const GroupArgs args{.indices = rig().place(Integers{0, 1, 2, 1, 3, 3}),
                       .offsets = rig().place(Integers{0, 2, 3, 3, 4, 5, 6}),
                       .out = rig().place(Floats(11, kUnwritten)),
                       .out_stride = 6};
  KERNSTAMP_ASSERT_OK(rig().run(group, args));
  EXPECT_EQ(rig().fetch(args.out), (Floats{6, 6, 0, -3, -3, kUnwritten, 9, 9, 20, -3, -3}));
  KERNSTAMP_ASSERT_OK(rig().run(group, GroupArgs{}));

  Group halves = three();
  halves.output = Output::f16;
  const GroupArgs narrow{.indices = rig().place(Integers{0, 1, 3}),
                         .lengths = rig().place(Integers{1, 1, 1}),
                         .out16 = rig().place(std::vector<std::uint16_t>(5))};
  KERNSTAMP_ASSERT_OK(rig().run(*plan_of(halves), narrow));
  EXPECT_EQ(rig().fetch(narrow.out16),
            (std::vector<std::uint16_t>{0x3C00, 0x3C00, 0x4D00, 0xC200, 0xC200}));
}

TEST_P(Groups, RandomOnesKeepTheNumericContract) {
  for (int trial = 0; trial < 36; ++trial) {
    SCOPED_TRACE(trial);
    rig().clear();
    const bool weighted = trial % 2 == 0;
    const bool fixed = trial % 3 == 0;
    const std::size_t samples = 1 + below(trial % 4 == 0 ? 19 : 3);
    Group group{.index = trial % 5 == 0 ? Index::i32 : Index::i64};
    detail::Batch all;
    std::vector<std::vector<detail::Expected>> expected;
    std::int64_t bad = 0;
    for (std::int64_t count = 1 + below(6); count > 0; --count) {
      const auto [feature, table, batch] = draw(samples, weighted, fixed, bad);
      group.features.push_back(feature);
      expected.push_back(pool_exactly(table, batch, feature.mode));
      all.indices.insert(all.indices.end(), batch.indices.begin(), batch.indices.end());
      all.lengths.insert(all.lengths.end(), batch.lengths.begin(), batch.lengths.end());
      all.weights.insert(all.weights.end(), batch.weights.begin(), batch.weights.end());
    }
    const GroupPlan planned = plan_of(group).value();
    GroupArgs args{.indices = rig().place(all.indices),
                   .out = rig().place(Floats(samples * planned.columns())),
                   .bad_index = BadIndex::skip,
                   .skipped = rig().place(Integers{-1})};
    if (group.index == Index::i32) {
      args.indices = rig().place(std::vector<std::int32_t>(all.indices.begin(), all.indices.end()));
    }
    if (!fixed) args.lengths = rig().place(all.lengths);
    if (weighted) args.weights = rig().place(all.weights);
    KERNSTAMP_ASSERT_OK(rig().run(planned, args));
    EXPECT_EQ(rig().fetch(args.skipped), Integers{bad});

    const Floats out = rig().fetch(args.out);
    for (std::size_t at = 0, sample = 0; sample < samples; ++sample) {
      for (std::size_t f = 0; f < expected.size(); ++f) {
        const auto dim = static_cast<std::size_t>(group.features[f].dim);
        for (const auto& [value, tolerance] : std::span(expected[f]).subspan(sample * dim, dim)) {
          ASSERT_NEAR(out[at++], value, tolerance) << "sample " << sample << ", feature " << f;
        }
      }
    }
  }
}

TEST_P(Groups, FaultsNameTheirPlace) {
  const GroupPlan group = plan_of(three()).value();
  const auto error = [&](const Integers& indices, const Integers& offsets,
                         const Integers& lengths) {
    return rig()
        .run(group, GroupArgs{.indices = rig().place(indices),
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
            "feature 1: mode: a group cannot be 'unpooled'");
  EXPECT_EQ(error([](Feature& f) { f.bag_size = 2; }),
            "feature 1: bag_size: set it on every feature, or on none");

  const View<float> table = rig().place(Floats(5));
  const GroupPlan group = plan_of({{{.dim = 5, .table = table, .mode = Mode::max}}}).value();
  EXPECT_EQ(rig().run(group, GroupArgs{.out = table}).message(),
            "feature 0: its memory overlaps what the call writes");
  EXPECT_EQ(rig().run(group, GroupArgs{.weights = View<const float>()}).message(),
            "mode: feature 0 has 'max', which takes no weights");
}

INSTANTIATE_TEST_SUITE_P(, Groups, testing::ValuesIn(tested_targets()), Groups::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
