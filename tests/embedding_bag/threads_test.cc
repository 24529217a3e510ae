// One call on several threads.
#include "embedding_bag/threads.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class OnThreads : public LookupTest {
 protected:
  void SetUp() override {
    LookupTest::SetUp();
    if (!detail::kHasThreads) GTEST_SKIP() << "this build has no OpenMP";
  }

  // A fifth of the bags are empty, and a few are long. The rows' sums round.
  Lookup draw(bool offsets) {
    Lookup lookup{.rows = {0.1F, 1e3F, -7.7F, 1e-3F}, .offsets = {0}};
    for (int bag = 0; bag < 600; ++bag) {
      lookup.lengths.push_back(bag % 200 == 7 ? 1500 : static_cast<int>(random_() % 5 * 3));
      lookup.offsets.push_back(lookup.offsets.back() + lookup.lengths.back());
    }
    lookup.indices.resize(lookup.offsets.back());
    for (std::int64_t& index : lookup.indices) index = static_cast<std::int64_t>(random_() % 4);
    (offsets ? lookup.lengths : lookup.offsets).clear();
    return lookup;
  }

  std::mt19937 random_{3};
};

TEST_P(OnThreads, TheBitsAndTheCountOfSkipsAreThoseOfOne) {
  const Plan sums = plan_for({.dim = kDim});
  for (const bool offsets : {false, true}) {
    Lookup lookup = draw(offsets);
    lookup.indices[5] = lookup.indices[4000] = lookup.indices.back() = 4;
    Floats expected;
    for (const int count : {1, 2, 3, 8}) {
      std::int64_t skipped = 0;
      Args args = place(lookup);
      args.bad_index = BadIndex::skip;
      args.skipped = {&skipped, 1};
      args.threads = {count};
      KERNSTAMP_ASSERT_OK(sums.run(args));
      if (count == 1) expected = rig().fetch(args.out);
      EXPECT_TRUE(rig().fetch(args.out) == expected) << count;
      EXPECT_EQ(skipped, 3);
    }
  }
}

TEST_P(OnThreads, DamageGetsTheVerdictOfOne) {
  const Plan sums = plan_for({.dim = kDim});
  const std::int64_t harms[] = {-1, -2000, 2000, 1'000'000, INT64_MIN, INT64_MAX};
  for (int trial = 0; trial < 60; ++trial) {
    rig().clear();
    Lookup lookup = draw(trial % 2 == 0);
    Integers& bounds = lookup.offsets.empty() ? lookup.lengths : lookup.offsets;
    for (int hits = 0; hits <= trial % 3; ++hits) {
      Integers& victim = random_() % 4 == 0 ? lookup.indices : bounds;
      victim[random_() % victim.size()] = harms[random_() % std::size(harms)];
    }
    Args args = place(lookup);
    const Status alone = sums.run(args);
    EXPECT_FALSE(alone.ok());
    args.threads = {3};
    EXPECT_EQ(sums.run(args).message(), alone.message());
    int reports = 0;
    for (int share = 0; share < 3; ++share) {
      args.threads = {3, share};
      reports += sums.run(args).message() == alone.message() ? 1 : 0;
    }
    EXPECT_GT(reports, 0);
  }
}

// The one long bag is half of the work.
TEST_P(OnThreads, SharesAreBalancedByLookups) {
  Lookup lookup{.indices = Integers(299), .lengths = Integers(101, 1)};
  lookup.lengths[0] = 199;
  Args args = place(lookup);
  args.threads = {2, 0};
  KERNSTAMP_ASSERT_OK(plan_for({.dim = kDim}).run(args));
  const Floats out = rig().fetch(args.out);
  EXPECT_EQ(out[0], 199);
  EXPECT_EQ(std::count(out.begin(), out.end(), kUnwritten), 100 * kDim);
}

INSTANTIATE_TEST_SUITE_P(, OnThreads, cpu_targets(), OnThreads::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
