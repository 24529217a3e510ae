// Rows that must be NaN, since any number in them would pass for a result.
#include <string>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class NanRows : public LookupTest {
 protected:
  // For each row, "nan" if all its columns are, or else the value that they share.
  static std::vector<std::string> rows_of(const Floats& out, std::size_t dim) {
    std::vector<std::string> rows;
    for (std::size_t i = 0; i < out.size(); ++i) {
      const std::string own = std::isnan(out[i]) ? "nan" : std::to_string(std::lround(out[i]));
      if (i % dim == 0) rows.push_back(own);
      if (own != rows.back()) rows.back() = "mixed";
    }
    return rows;
  }
};

using Rows = std::vector<std::string>;

TEST_P(NanRows, OnAGpuABagWithABadIndexIsOne) {
  if (GetParam() != Target::cuda) GTEST_SKIP() << "the CPU returns its fault at once";
  for (const Mode mode : {Mode::sum, Mode::mean, Mode::max, Mode::mean_by_weight}) {
    for (const std::int64_t dim : {16, 300}) {
      // The fourth bag has nothing else, and the fifth is long enough to be shared.
      Lookup lookup{.mode = mode, .indices = Integers(706, 1), .lengths = {1, 3, 1, 1, 700}};
      lookup.indices[2] = lookup.indices[5] = lookup.indices[600] = 4;
      if (mode == Mode::mean_by_weight) lookup.weights.assign(706, 2);
      Args args = place(lookup);
      const View<float> rows = rig().place(spread(lookup.rows, dim));
      args.table = rows;
      args.out = rig().place(Floats(5 * dim, kUnwritten));
      const Status status = rig().run(plan_for({.dim = dim, .mode = mode}), args);
      EXPECT_EQ(status.code(), Code::index_out_of_range);
      EXPECT_EQ(rows_of(rig().fetch(args.out), dim), (Rows{"5", "nan", "5", "nan", "nan"}));

      const Feature feature{.dim = dim, .table = rows, .mode = mode};
      const GroupArgs batch{.indices = args.indices,
                            .lengths = args.lengths,
                            .weights = args.weights,
                            .out = rig().place(Floats(5 * dim, kUnwritten))};
      EXPECT_FALSE(rig().run(*plan_group(rig().context(), {{feature}}), batch).ok());
      EXPECT_EQ(rows_of(rig().fetch(batch.out), dim), (Rows{"5", "nan", "5", "nan", "nan"}));
    }
  }
}

TEST_P(NanRows, OnAGpuABagWithBadOffsetsIsOne) {
  if (GetParam() != Target::cuda) GTEST_SKIP() << "the CPU returns its fault at once";
  const Args args = place({.indices = {1, 1, 1}, .offsets = {0, 2, 1, 9}});
  EXPECT_EQ(rig().run(plan_for({.dim = kDim, .mode = Mode::mean}), args).code(),
            Code::invalid_offsets);
  EXPECT_EQ(rows_of(rig().fetch(args.out), kDim), (Rows{"5", "nan", "nan"}));
}

TEST_P(NanRows, AMeanWhoseWeightsAddUpPastF32IsOne) {
  const Floats out = pool({.mode = Mode::mean_by_weight,
                           .rows = {0.25F},
                           .indices = {0, 0, 0},
                           .lengths = {2, 1},
                           .weights = {2e38F, 2e38F, 2e38F}});
  EXPECT_TRUE(std::isnan(out[0]));
  EXPECT_EQ(out[1], 0.25F);
}

INSTANTIATE_TEST_SUITE_P(, NanRows, testing::ValuesIn(tested_targets()), NanRows::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
