// Unpooled look-ups that are served by copying rows.
#include <algorithm>
#include <cmath>
#include <random>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

using Halves = std::vector<std::uint16_t>;

class Copies : public LookupTest {
 protected:
  void SetUp() override {
    LookupTest::SetUp();
    if (GetParam() == Target::scalar) GTEST_SKIP() << "The reference sums each row.";
  }
};

// Random bits include NaNs of every kind. The dims lie around each size of move, and the tables of
// the wider ones are large enough to be prefetched. The gaps decide a GPU's size of move.
TEST_P(Copies, KeepEveryBit) {
  std::mt19937 random(3);
  for (const std::size_t dim : {1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 300, 9000}) {
    const std::size_t rows = std::min<std::size_t>(3000, 500'000 / dim), stride = dim + dim % 2;
    Halves table((rows - 1) * stride + dim);
    for (std::uint16_t& bits : table) bits = static_cast<std::uint16_t>(random());
    Integers indices(dim < 1000 ? 100 : 3);
    for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random() % rows);
    indices.back() = static_cast<std::int64_t>(rows) - 1;
    const Plan plan = plan_for(
        {Table::f16, static_cast<std::int64_t>(dim), Index::i64, Mode::unpooled, Output::f16});
    for (const std::size_t step : {dim, dim + 1}) {
      Halves expected((indices.size() - 1) * step + dim, 7);
      Args args{.table = rig().place(table),
                .row_stride_bytes = 2 * stride,
                .indices = rig().place(indices),
                .out16 = rig().place(expected),
                .out_stride = step};
      for (std::size_t i = 0; i < indices.size(); ++i) {
        std::copy_n(&table[indices[i] * stride], dim, &expected[i * step]);
      }
      const int shares = GetParam() == Target::cuda ? 1 : 3;
      for (int share = 0; share < shares; ++share) {
        if (shares > 1) args.threads = {shares, share};
        KERNSTAMP_ASSERT_OK(rig().run(plan, args));
      }
      EXPECT_EQ(rig().fetch(args.out16), expected) << dim;
    }
  }
}

TEST_P(Copies, CheckEveryIndex) {
  const Plan plan = plan_for({.dim = kDim, .index = Index::i32, .mode = Mode::unpooled});
  Args args = place({});
  args.out = rig().place(Floats(3 * kDim));
  args.indices = rig().place(std::vector<std::int32_t>{3, 0, 2});
  KERNSTAMP_ASSERT_OK(rig().run(plan, args));
  EXPECT_EQ(rig().fetch(args.out), spread({-3, 1, 9}, kDim));
  for (const std::int32_t bad : {4, -1, INT32_MIN}) {
    args.indices = rig().place(std::vector<std::int32_t>{3, 0, bad});
    EXPECT_EQ(rig().run(plan, args).message(),
              "bag 2, position 2: index " + std::to_string(bad) + " is outside the table's 4 rows");
    if (GetParam() != Target::cuda) continue;
    const Floats out = rig().fetch(args.out);
    EXPECT_EQ(std::ranges::count_if(out, [](float x) { return std::isnan(x); }), kDim);
    EXPECT_TRUE(std::isnan(out.back()));
  }
}

INSTANTIATE_TEST_SUITE_P(, Copies, testing::ValuesIn(tested_targets()), Copies::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
