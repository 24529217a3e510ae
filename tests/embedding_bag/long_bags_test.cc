// Bags that a GPU shares between warps. Their sums are whole numbers, and so exact in any order.
#include <numeric>
#include <random>

#include "embedding_bag/fixture.h"

namespace kernstamp::embedding_bag {
namespace {

class LongBags : public LookupTest {
 protected:
  Lookup draw(Integers lengths, Mode mode = Mode::sum) {
    Lookup lookup{.mode = mode, .lengths = std::move(lengths)};
    lookup.indices.resize(std::reduce(lookup.lengths.begin(), lookup.lengths.end()));
    for (std::int64_t& index : lookup.indices) index = static_cast<std::int64_t>(random_() % 4);
    return lookup;
  }

  static Floats sums_of(const Lookup& lookup) {
    Floats sums;
    auto index = lookup.indices.begin();
    for (const std::int64_t length : lookup.lengths) {
      float& sum = sums.emplace_back();
      for (std::int64_t j = 0; j < length; ++j) sum += lookup.rows[*index++];
    }
    return sums;
  }

  std::mt19937 random_{7};
};

TEST_P(LongBags, BeginAndEndAtEveryPlaceAroundAWindow) {
  for (const std::int64_t before : {0, 1, 127, 128, 129}) {
    for (const std::int64_t length : {256, 257, 383, 384, 385}) {
      const Lookup lookup = draw({before, length, 0, length, 2});
      EXPECT_EQ(pool(lookup), sums_of(lookup)) << before << ", " << length;
    }
  }
}

TEST_P(LongBags, AreFoundAmongManyShortOnes) {
  Integers lengths(1500);
  for (std::int64_t& length : lengths) length = static_cast<std::int64_t>(random_() % 3);
  for (const std::size_t bag : {0, 46, 47, 1000, 1499}) lengths[bag] = 300;
  const Lookup lookup = draw(lengths);
  EXPECT_EQ(pool(lookup), sums_of(lookup));
}

TEST_P(LongBags, OfMorePiecesThanOneWarpJoins) {
  Lookup lookup = draw({5, 64 * 128 + 123, 20000, 64 * 128});
  const Floats sums = sums_of(lookup);
  EXPECT_EQ(pool(lookup), sums);
  lookup.mode = Mode::mean;
  EXPECT_EQ(pool(lookup)[2], sums[2] / 20000);
  lookup.mode = Mode::max;
  lookup.padding_index = 3;
  std::fill(lookup.indices.begin(), lookup.indices.end(), 3);
  lookup.indices[25000] = 0;
  EXPECT_EQ(pool(lookup), (Floats{0, 0, 1, 0}));
}

TEST_P(LongBags, AFaultLeavesNothingBehindForTheNextCall) {
  const Lookup good = draw({700, 700});
  for (const Integers& offsets :
       {Integers{0, 1000, 300, 1400}, {0, 900, 100, 700, 1400}, {0, INT64_MAX, INT64_MIN, 1400}}) {
    EXPECT_EQ(status_of({.indices = good.indices, .offsets = offsets}).code(),
              Code::invalid_offsets);
    EXPECT_EQ(pool(good), sums_of(good));
  }
}

INSTANTIATE_TEST_SUITE_P(, LongBags, testing::ValuesIn(tested_targets()), LongBags::name);

}  // namespace
}  // namespace kernstamp::embedding_bag
