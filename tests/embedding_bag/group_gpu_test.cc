// How a GPU group gets its kernel, and how that kernel divides the work. The tables hold small
// whole numbers, so sums are exact in any order.
#include <map>
#include <numeric>
#include <random>
#include <span>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

constexpr std::int64_t kRows = 7;
constexpr const char* kAnyKernel = "embedding_bag.group_any.cuda";

class GpuGroups : public LookupTest {
 protected:
  static float value_at(std::int64_t row, std::int64_t column) {
    return static_cast<float>((row * 5 + column) % 11 - 4);
  }

  [[nodiscard]] Group group_of(const Integers& dims, Mode mode = Mode::sum) const {
    Group group;
    std::map<std::int64_t, View<float>> tables;
    for (const std::int64_t dim : dims) {
      Floats values(kRows * dim);
      for (std::int64_t i = 0; i < kRows * dim; ++i) values[i] = value_at(i / dim, i % dim);
      if (!tables.contains(dim)) tables[dim] = rig().place(values);
      group.features.push_back({.dim = dim, .table = tables[dim], .mode = mode});
    }
    return group;
  }

  [[nodiscard]] Result<GroupPlan> plan_of(const Group& group, const Options& options = {}) const {
    register_kernels(rig().context()).throw_if_error();
    return plan_group(rig().context(), group, options);
  }

  Integers indices_for(const Integers& lengths) {
    Integers indices(std::reduce(lengths.begin(), lengths.end()));
    for (std::int64_t& index : indices) index = below(kRows);
    return indices;
  }

  static Floats pooled(const Group& group, const Integers& lengths, const Integers& indices) {
    const std::size_t samples = lengths.size() / group.features.size();
    std::vector<Floats> rows(samples);
    auto index = indices.begin();
    for (std::size_t bag = 0; bag < lengths.size(); index += lengths[bag++]) {
      const Feature& feature = group.features[bag / samples];
      for (std::int64_t column = 0; column < feature.dim; ++column) {
        float sum = 0;
        float most = -INFINITY;
        for (const std::int64_t row : std::span(index, lengths[bag])) {
          sum += value_at(row, column);
          most = std::max(most, value_at(row, column));
        }
        if (feature.mode == Mode::mean) sum /= static_cast<float>(lengths[bag]);
        if (feature.mode == Mode::max) sum = most;
        rows[bag % samples].push_back(lengths[bag] == 0 ? 0 : sum);
      }
    }
    Floats all;
    for (const Floats& row : rows) all.insert(all.end(), row.begin(), row.end());
    return all;
  }

  void expect_exact(const Group& group, const Integers& lengths) {
    const Integers indices = indices_for(lengths);
    const Floats expected = pooled(group, lengths, indices);
    const GroupArgs args{.indices = rig().place(indices),
                         .lengths = rig().place(lengths),
                         .out = rig().place(Floats(expected.size(), kUnwritten))};
    KERNSTAMP_ASSERT_OK(rig().run(*plan_of(group), args));
    EXPECT_TRUE(rig().fetch(args.out) == expected);
  }

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }

  std::mt19937 random_{11};
};

TEST_P(GpuGroups, NeedNoRegisteredKernel) {
  const GroupPlan group = plan_group(rig().context(), group_of({2})).value();
  EXPECT_EQ(group.kernel(), kAnyKernel);
  EXPECT_NE(group.reason().find("call its register_kernels"), std::string::npos) << group.reason();
  const GroupArgs args{.indices = rig().place(Integers{0, 1}),
                       .lengths = rig().place(Integers{2}),
                       .out = rig().place(Floats(2))};
  KERNSTAMP_ASSERT_OK(rig().run(group, args));
  EXPECT_EQ(rig().fetch(args.out), (Floats{-3, -1}));
}

TEST_P(GpuGroups, GetThePacksKernelAndSayWhetherItNamesTheirTables) {
  const GroupPlan named = plan_of(group_of({32, 32}), {.require_specialised = true}).value();
  EXPECT_TRUE(named.kernel().starts_with("embedding_bag.group_") && named.kernel() != kAnyKernel);
  EXPECT_TRUE(named.reason().starts_with("specialised for a group of f32 x 32 in pack "));

  const Group odd = group_of({32, 7});
  EXPECT_EQ(plan_of(odd)->kernel(), named.kernel());
  EXPECT_EQ(plan_of(odd, {.require_specialised = true}).status().message(),
            "a specialised kernel is required, but no registered cuda kernel is specialised for a "
            "group of f32 x 7, f32 x 32");
  EXPECT_EQ(plan_of(odd, {.kernel = kAnyKernel})->kernel(), kAnyKernel);
  EXPECT_EQ(plan_of(odd, {.kernel = "none"}).status().code(), Code::not_found);
}

TEST_P(GpuGroups, AndSingleTablesRefuseEachOthersKernels) {
  const std::string of_one = plan_for({.dim = 32}).kernel();
  const std::string of_many = plan_of(group_of({32, 32}))->kernel();
  EXPECT_EQ(plan_of(group_of({32, 32}), {.kernel = of_one}).status().message(),
            of_one + " is made for one table, but the problem has a group of f32 x 32");
  EXPECT_TRUE(plan_of(group_of({7}), {.kernel = of_one})
                  .status()
                  .message()
                  .starts_with(of_one + " is made for dim = 32"));
  EXPECT_EQ(plan(rig().context(), {.dim = 32}, {.kernel = of_many}).status().code(),
            Code::invalid_argument);
}

TEST_P(GpuGroups, OfOneTableGetThatTablesKernelAndStillNameTheFeature) {
  Group group = group_of({32}, Mode::mean);
  const GroupPlan planned = plan_of(group).value();
  EXPECT_EQ(planned.kernel(), plan_for({.dim = 32}).kernel());
  EXPECT_TRUE(planned.plans().empty());
  expect_exact(group, {3, 0, 700, 1});

  group.features[0].bag_size = 2;
  const GroupArgs args{.indices = rig().place(Integers{0, 1, 2, kRows}),
                       .out = rig().place(Floats(64))};
  EXPECT_EQ(rig().run(*plan_of(group), args).message(),
            "feature 0, bag 1, position 3: index 7 is outside the table");
}

TEST_P(GpuGroups, OfMoreFeaturesThanABlockLists) {
  for (const std::size_t count : {33, 512, 513, 1100}) {
    Integers dims(count);
    for (std::int64_t& dim : dims) dim = 1 + below(9);
    Integers lengths(2 * count);
    for (std::int64_t& length : lengths) length = below(150) == 0 ? 600 : below(4);
    expect_exact(group_of(dims), lengths);
  }
}

// The kernel takes such features in another order than their own.
TEST_P(GpuGroups, OfSeveralFormatsKeepTheirPlaces) {
  constexpr Table kTables[] = {Table::bf16, Table::f32, Table::f16};
  Group group;
  Integers indices;
  Floats expected;
  const Floats values = {1, 5, 9, -3};
  for (std::size_t number = 0; number < 600; ++number) {
    const Table table = kTables[number % 3];
    const bool is_new = number < 3;
    group.features.push_back(
        is_new ? Feature{table, 8, rig().place(packed(table, 8, spread(values, 8)))}
               : group.features[number % 3]);
    expected.insert(expected.end(), 8, values[indices.emplace_back(below(4))]);
  }
  const GroupArgs args{.indices = rig().place(indices),
                       .lengths = rig().place(Integers(600, 1)),
                       .out = rig().place(Floats(expected.size(), kUnwritten))};
  KERNSTAMP_ASSERT_OK(rig().run(*plan_of(group), args));
  EXPECT_TRUE(rig().fetch(args.out) == expected);
}

TEST_P(GpuGroups, WithRaggedBagsAtEveryBatch) {
  for (const std::int64_t samples : {1, 31, 33, 400}) {
    for (const Mode mode : kModes) {
      Integers lengths;
      for (const std::int64_t most : {2, 90, 3, 12, 40}) {
        for (std::int64_t i = 0; i < samples; ++i) lengths.push_back(below(5) ? below(most) : 0);
      }
      expect_exact(group_of({128, 4, 1, 24, 132}, mode), lengths);
    }
  }
}

// Each of these bags is too long for its task and too short to be shared between blocks.
TEST_P(GpuGroups, WithMoreLongBagsThanABlockSetsAside) {
  Integers lengths(1200);
  std::fill_n(lengths.begin(), 80, 250);
  for (const Mode mode : kModes) expect_exact(group_of({72, 4}, mode), lengths);
}

TEST_P(GpuGroups, ShareLongBagsOfRowsWiderThanASlot) {
  for (const Mode mode : kModes) {
    expect_exact(group_of({2052, 3, 1024}, mode), {300, 1, 0, 9000, 2, 400});
  }
}

TEST_P(GpuGroups, ABadIndexSpoilsItsOwnBagAlone) {
  const Integers lengths = {3, 200, 2000, 5, 1, 0};
  for (const Mode mode : kModes) {
    for (const auto& [bag, position] : {std::pair{0, 1}, {1, 3}, {1, 202}, {2, 1500}, {4, 2208}}) {
      const Group group = group_of({132, 132}, mode);
      Integers indices = indices_for(lengths);
      const Floats expected = pooled(group, lengths, indices);
      indices[position] = -1;
      const GroupArgs args{.indices = rig().place(indices),
                           .lengths = rig().place(lengths),
                           .out = rig().place(Floats(expected.size()))};
      const Status status = rig().run(*plan_of(group), args);
      EXPECT_EQ(status.number("feature"), bag / 3);
      EXPECT_EQ(status.number("position"), position);
      const Floats out = rig().fetch(args.out);
      for (int i = 0; i < std::ssize(out); ++i) {
        const bool spoilt = i / 132 == bag % 3 * 2 + bag / 3;
        ASSERT_TRUE(spoilt ? std::isnan(out[i]) : out[i] == expected[i]) << position << ", " << i;
      }
    }
  }
}

TEST_P(GpuGroups, ASharedBagOfBadIndicesAloneIsNanInEveryMode) {
  for (const Mode mode : {Mode::sum, Mode::mean, Mode::max, Mode::mean_by_weight}) {
    const GroupArgs args{.indices = rig().place(Integers(1000, kRows)),
                         .lengths = rig().place(Integers{1000, 0}),
                         .out = rig().place(Floats(2))};
    EXPECT_FALSE(rig().run(*plan_of(group_of({1, 1}, mode)), args).ok());
    const Floats out = rig().fetch(args.out);
    EXPECT_TRUE(std::isnan(out[0]) && out[1] == 0) << to_string(mode);
  }
}

// The tasks are planned from offsets that nothing has checked yet.
TEST_P(GpuGroups, WildOffsetsAreReportedAndReadNothingOutOfBounds) {
  constexpr std::int64_t kWild[] = {INT64_MIN, -1, 1501, std::int64_t{1} << 33, INT64_MAX};
  const Group group = group_of({64, 4, 12});
  const GroupPlan planned = plan_of(group).value();
  for (int trial = 0; trial < 40; ++trial) {
    Integers offsets(3 * 5 + 1);
    for (std::int64_t& offset : offsets) offset = below(1501);
    offsets[trial % 2 == 0 ? 5 * below(4) : below(16)] = kWild[trial % 5];
    const GroupArgs args{.indices = rig().place(indices_for({1500})),
                         .offsets = rig().place(offsets),
                         .out = rig().place(Floats(5 * planned.columns()))};
    EXPECT_EQ(rig().run(planned, args).code(), Code::invalid_offsets) << trial;
  }
  expect_exact(group, {700, 700, 100});
}

INSTANTIATE_TEST_SUITE_P(, GpuGroups, testing::Values(Target::cuda), GpuGroups::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
