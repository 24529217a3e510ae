// Unpooled look-ups that a CPU serves by copying rows.
#include <algorithm>
#include <random>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

using Halves = std::vector<std::uint16_t>;

class Copies : public LookupTest {};

// Random bits include NaNs of every kind. The dims lie around each size of move, and the tables of
// the wider ones are large enough to be prefetched.
TEST_P(Copies, KeepEveryBit) {
  constexpr std::size_t kTableRows = 3000;
  std::mt19937 random(3);
  for (const std::size_t dim : {1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129, 300}) {
    const std::size_t stride = dim + dim % 2;
    Halves table((kTableRows - 1) * stride + dim);
    for (std::uint16_t& bits : table) bits = static_cast<std::uint16_t>(random());
    Integers indices(100);
    for (std::int64_t& index : indices) index = static_cast<std::int64_t>(random() % kTableRows);
    indices.back() = kTableRows - 1;
    Halves expected((indices.size() - 1) * (dim + 1) + dim, 7);
    Args args{.table = rig().place(table),
              .row_stride_bytes = 2 * stride,
              .indices = rig().place(indices),
              .out16 = rig().place(expected),
              .out_stride = dim + 1};
    for (std::size_t i = 0; i < indices.size(); ++i) {
      std::copy_n(&table[indices[i] * stride], dim, &expected[i * (dim + 1)]);
    }
    const Plan plan = plan_for(
        {Table::f16, static_cast<std::int64_t>(dim), Index::i64, Mode::unpooled, Output::f16});
    for (const int share : {0, 1, 2}) {
      args.threads = {3, share};
      KERNSTAMP_ASSERT_OK(plan.run(args));
    }
    EXPECT_EQ(rig().fetch(args.out16), expected) << dim;
  }
}

TEST_P(Copies, CheckEveryIndex) {
  const Plan plan = plan_for({.dim = kDim, .index = Index::i32, .mode = Mode::unpooled});
  Args args = place({});
  args.out = rig().place(Floats(3 * kDim));
  args.indices = rig().place(std::vector<std::int32_t>{3, 0, 2});
  KERNSTAMP_ASSERT_OK(plan.run(args));
  EXPECT_EQ(rig().fetch(args.out), spread({-3, 1, 9}, kDim));
  for (const std::int32_t bad : {4, -1, INT32_MIN}) {
    args.indices = rig().place(std::vector<std::int32_t>{3, 0, bad});
    EXPECT_EQ(plan.run(args).message(),
              "bag 2, position 2: index " + std::to_string(bad) + " is outside the table's 4 rows");
  }
}

INSTANTIATE_TEST_SUITE_P(, Copies, testing::Values(Target::avx2, Target::avx512, Target::neon),
                         Copies::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
