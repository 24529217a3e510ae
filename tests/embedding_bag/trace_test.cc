// A trace records how skewed the indices are, and on a GPU a group's tables.
#include "embedding_bag/fixture.h"
#include "embedding_bag/traced.h"

namespace kernstamp::embedding_bag {
namespace {

using Entries = std::vector<std::string>;

constexpr std::int64_t kRows = 5000;

class Traced : public LookupTest {
 protected:
  static std::string of_table(std::int64_t dim, const std::string& rest = "") {
    return "table = \"f32\"\nindex = \"i64\"\ndim = " + std::to_string(dim) + "\n" + rest;
  }

  [[nodiscard]] Args in_bags_of_8(const Integers& indices) const {
    return {.table = rig().place(Floats(kRows * kDim)),
            .indices = rig().place(indices),
            .out = rig().place(Floats(indices.size() / 8 * kDim)),
            .bag_size = 8};
  }

  [[nodiscard]] GroupPlan two_tables(std::int64_t bag_size = 0) const {
    register_kernels(rig().context()).throw_if_error();
    const auto feature = [&](std::int64_t dim, std::int64_t rows) -> Feature {
      return {.dim = dim, .table = rig().place(Floats(rows * dim)), .bag_size = bag_size};
    };
    return plan_group(rig().context(), {{feature(4, kRows), feature(8, 900)}}).value();
  }

  static std::string of_group(const std::string& first, const std::string& second) {
    return "group = [\n  { table = \"f32\", dim = 4, rows = 5000" + first +
           " },\n  { table = \"f32\", dim = 8, rows = 900" + second + " },\n]\n";
  }

  // Each of 400 samples has 20 skewed entries in the first table. Two in five have a uniform one in
  // the second.
  [[nodiscard]] GroupArgs ragged(bool by_lengths) const {
    Integers indices = zipf_indices(8000, kRows, 1.05);
    for (const std::int64_t index : zipf_indices(160, 900, 0)) indices.push_back(index);
    std::vector<std::int32_t> lengths(400, 20);
    for (int sample = 0; sample < 400; ++sample) lengths.push_back(sample % 5 < 2 ? 1 : 0);
    Integers offsets = {0};
    for (const std::int32_t length : lengths) offsets.push_back(offsets.back() + length);
    GroupArgs args = {.indices = rig().place(indices), .out = rig().place(Floats(400 * 12))};
    if (by_lengths) args.lengths = rig().place(lengths);
    if (!by_lengths) args.offsets = rig().place(offsets);
    return args;
  }

  void expect_the_ragged_call() const {
    const Entries as_one = {of_group("", ""),
                            of_group(", length = 20, skew = 1.05", ", length = 0.4, skew = 0") +
                                "typical = { batch = 400 }\n"};
    const Entries one_by_one = {
        of_table(4), of_table(8),
        of_table(4, "skew = 1.05\ntypical = { batch = 400, rows = 5000, length = 20 }\n"),
        of_table(8, "skew = 0\ntypical = { batch = 400, rows = 900, length = 1 }\n")};
    EXPECT_EQ(file_.entries(), GetParam() == Target::cuda ? as_one : one_by_one);
  }

  TraceFile file_;
};

TEST_P(Traced, TheFirstCallOfAClassGivesItsSkew) {
  const Plan planned = plan_for({.dim = kDim});
  for (const Integers& indices : {zipf_indices(8000, kRows, 1.05), zipf_indices(8008, kRows, 0),
                                  zipf_indices(800, kRows, 0), zipf_indices(8, kRows, 2)}) {
    KERNSTAMP_ASSERT_OK(rig().run(planned, in_bags_of_8(indices)));
  }
  const std::string rest = ", rows = 5000, length = 8 }\n";
  EXPECT_EQ(file_.entries(),
            (Entries{of_table(kDim), of_table(kDim, "skew = 1.05\ntypical = { batch = 1000" + rest),
                     of_table(kDim, "skew = 0\ntypical = { batch = 100" + rest),
                     of_table(kDim, "typical = { batch = 1" + rest)}));
}

TEST_P(Traced, ABadIndexIsStillTheCallsFault) {
  Integers indices = zipf_indices(800, kRows, 0);
  indices[9] = INT64_MAX;
  const Status status = rig().run(plan_for({.dim = kDim}), in_bags_of_8(indices));
  EXPECT_EQ(status.code(), Code::index_out_of_range);
  EXPECT_NE(file_.entries().back().find("skew = 0\n"), std::string::npos);
}

TEST_P(Traced, AnEarlierCallsFaultStaysWithTheStream) {
  if (GetParam() != Target::cuda) GTEST_SKIP() << "the CPU has no stream";
  const Plan planned = plan_for({.dim = kDim});
  const Args bad = in_bags_of_8(Integers(8, -5));
  const Args good = in_bags_of_8(zipf_indices(800, kRows, 0));
  KERNSTAMP_ASSERT_OK(planned.run(bad, *rig().stream()));
  KERNSTAMP_ASSERT_OK(planned.run(good, *rig().stream()));
  EXPECT_NE(file_.entries().back().find("skew = 0\n"), std::string::npos);
  EXPECT_EQ(rig().stream()->synchronize().code(), Code::index_out_of_range);
}

TEST_P(Traced, AGroupWithOffsetsHasEachTablesLengthAndSkew) {
  KERNSTAMP_ASSERT_OK(rig().run(two_tables(), ragged(false)));
  expect_the_ragged_call();
}

TEST_P(Traced, SoHasAGroupWithLengths) {
  KERNSTAMP_ASSERT_OK(rig().run(two_tables(), ragged(true)));
  expect_the_ragged_call();
}

TEST_P(Traced, SoHasAGroupWithBagSizes) {
  Integers indices(300, 3);
  for (const std::int64_t index : zipf_indices(300, 900, 0)) indices.push_back(index);
  const GroupArgs args = {.indices = rig().place(indices), .out = rig().place(Floats(100 * 12))};
  KERNSTAMP_ASSERT_OK(rig().run(two_tables(3), args));
  EXPECT_EQ(file_.entries().back(),
            GetParam() == Target::cuda
                ? of_group(", length = 3, skew = 4", ", length = 3, skew = 0") +
                      "typical = { batch = 100 }\n"
                : of_table(8, "skew = 0\ntypical = { batch = 100, rows = 900, length = 3 }\n"));
}

// Each has another class of batch, so that each is read.
TEST_P(Traced, UnsoundBoundsAreNotFollowed) {
  const GroupPlan group = two_tables();
  const auto expect_fault = [&](std::size_t samples, bool by_lengths, std::size_t at,
                                std::int64_t value) {
    Integers bounds(2 * samples + (by_lengths ? 0 : 1), 1);
    for (std::size_t i = 0; !by_lengths && i < bounds.size(); ++i) bounds[i] = std::int64_t(i);
    bounds[at] = value;
    GroupArgs args = {.indices = rig().place(Integers(2 * samples)),
                      .out = rig().place(Floats(12 * samples))};
    (by_lengths ? args.lengths : args.offsets) = rig().place(bounds);
    EXPECT_EQ(rig().run(group, args).code(), Code::invalid_offsets) << samples;
    EXPECT_EQ(file_.entries().back().find("length"), std::string::npos) << samples;
  };
  expect_fault(1, true, 1, INT64_MAX);
  expect_fault(8, true, 0, -9);
  expect_fault(64, false, 64, INT64_MIN);
  expect_fault(512, false, 1024, 9999);
  EXPECT_EQ(file_.entries().size(), GetParam() == Target::cuda ? 5U : 2U);
}

INSTANTIATE_TEST_SUITE_P(, Traced, testing::ValuesIn(tested_targets()), Traced::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
