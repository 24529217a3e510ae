// Offsets that lack their last. The rig puts a guard page where that one would be.
#include <numeric>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class NoLastOffset : public LookupTest {
 protected:
  [[nodiscard]] Args place_open(const Lookup& lookup) const {
    Args args = place(lookup);
    args.out = rig().place(Floats(lookup.offsets.size() * kDim, kUnwritten));
    args.include_last_offset = false;
    return args;
  }

  [[nodiscard]] std::string fault(const Integers& indices, const Integers& offsets) const {
    const Args args = place_open({.indices = indices, .offsets = offsets});
    return rig().run(plan_for({.dim = kDim}), args).message();
  }
};

TEST_P(NoLastOffset, TheLastBagEndsWithTheIndices) {
  const auto sums = [&](const Lookup& lookup) { return pool({.dim = kDim}, place_open(lookup)); };
  EXPECT_EQ(sums({.indices = {0, 1, 2}, .offsets = {0, 1}}), spread({1, 14}, kDim));
  EXPECT_EQ(sums({.indices = {0, 1, 2}, .offsets = {0, 3, 3}}), spread({15, 0, 0}, kDim));
  EXPECT_EQ(sums({.offsets = {0}}), spread({0}, kDim));
  EXPECT_EQ(sums({}), Floats{});
}

// The counts lie around a CPU's blocks of bags. The last bag is staged in pieces, and shared.
TEST_P(NoLastOffset, AfterManyBagsOnAnyThreads) {
  for (const std::int64_t bags : {1, 256, 257, 600}) {
    Lookup lookup{.indices = Integers(bags - 1 + 1500, 1), .offsets = Integers(bags)};
    std::iota(lookup.offsets.begin(), lookup.offsets.end(), 0);
    Floats sums(bags, 5);
    sums.back() = 7500;
    for (const int variant : {0, 1, 2, 3}) {
      Args args = place_open(lookup);
      if (variant % 2 == 1) {
        args.padding_index = 0;
        args.offsets =
            rig().place(std::vector<std::int32_t>(lookup.offsets.begin(), lookup.offsets.end()));
      }
      const int shares = variant < 2 || GetParam() == Target::cuda ? 1 : 3;
      for (int share = 0; share < shares; ++share) {
        if (shares > 1) args.threads = {shares, share};
        KERNSTAMP_ASSERT_OK(rig().run(plan_for({.dim = kDim}), args));
      }
      EXPECT_EQ(rig().fetch(args.out), spread(sums, kDim)) << bags << ", " << variant;
    }
  }
}

TEST_P(NoLastOffset, FaultsNameAnOffsetThatIsThere) {
  EXPECT_EQ(fault({0, 1, 2}, {1}), "bag 0, position 0: the first offset is 1, and must be 0");
  EXPECT_EQ(fault({0, 1, 2}, {0, 4}), "bag 0, position 1: offset 4 is past the 3 indices");
  EXPECT_EQ(fault({0, 1, 2}, {0, 2, 1}), "bag 1, position 2: offset 1 is below the one before, 2");
  EXPECT_EQ(fault({0, 1, 4}, {0, 2}), "bag 1, position 2: index 4 is outside the table's 4 rows");
  EXPECT_EQ(fault({0, 1, 2}, {}), "there are 3 indices, but no bag");
}

INSTANTIATE_TEST_SUITE_P(, NoLastOffset, testing::ValuesIn(tested_targets()), NoLastOffset::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
