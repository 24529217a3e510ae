// The tuner draws indices by a Zipf law, and a trace finds the law from the indices.
#include "embedding_bag/skew.h"

#include <numeric>

#include "embedding_bag/traced.h"

namespace kernstamp::embedding_bag::detail {
namespace {

using Integers = std::vector<std::int64_t>;

std::optional<int> skew_in(const Integers& indices, std::int64_t rows, std::int64_t padding = -1) {
  Call table{};
  table.ids = rows;
  table.padding = padding;
  return skew_of(table, {indices.data(), true, sample_size(table, std::ssize(indices))});
}

TEST(Zipf, EachRowHasTheOddsOfItsRank) {
  constexpr std::size_t kRows = 10;
  constexpr std::size_t kDraws = 100'000;
  for (const double skew : {0.0, 0.5, 1.0, 1.05, 4.0}) {
    std::vector<double> counts(kRows);
    for (const std::int64_t row : zipf_indices(kDraws, kRows, skew)) ++counts.at(row);
    EXPECT_FALSE(std::ranges::is_sorted(counts, std::greater())) << skew;
    std::ranges::sort(counts, std::greater());
    double total = 0;
    for (std::size_t rank = 1; rank <= kRows; ++rank) total += std::pow(rank, -skew);
    for (std::size_t rank = 1; rank <= kRows; ++rank) {
      const double expected = kDraws * std::pow(rank, -skew) / total;
      EXPECT_NEAR(counts[rank - 1], expected, 4 * std::sqrt(expected)) << skew << " " << rank;
    }
  }
  EXPECT_EQ(zipf_indices(9, 1, 1.05), Integers(9, 0));
}

TEST(Skew, ItIsTheExponentThatTheIndicesWereDrawnWith) {
  for (const std::int64_t rows : {5000, 100'000, 4'000'000}) {
    for (const int skew : {0, 60, 105, 150}) {
      const int found = skew_in(zipf_indices(70'000, rows, skew / 100.0), rows).value_or(-99);
      EXPECT_NEAR(found, skew, skew == 150 ? 5 : 0) << rows;
    }
  }
  EXPECT_EQ(skew_in(Integers(999, 7), 1000), 400);
}

TEST(Skew, ChanceRepeatsAreNoSkew) {
  for (const std::int64_t rows : {40, 1000, 100'000, 1'000'000'000}) {
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
      EXPECT_EQ(skew_in(zipf_indices(500, rows, 0, seed), rows), 0) << rows << " " << seed;
    }
  }
  Integers each_once(1000);
  std::iota(each_once.begin(), each_once.end(), 0);
  EXPECT_EQ(skew_in(each_once, 1000), 0);
  EXPECT_EQ(skew_in(each_once, INT64_MAX), 0);
}

TEST(Skew, PaddingAndBadIndicesAreLeftOut) {
  Integers indices = zipf_indices(8000, 9000, 0);
  const std::int64_t left_out[] = {17, -1, 9000, INT64_MIN, INT64_MAX};
  for (std::size_t i = 0; i < indices.size(); i += 2) indices[i] = left_out[i % 5];
  EXPECT_EQ(skew_in(indices, 9000, 17), 0);
  EXPECT_GT(skew_in(indices, 9000), 0);
}

TEST(Skew, TooFewIndicesSayNothing) {
  EXPECT_EQ(skew_in(Integers(64, 7), 1000), 400);
  EXPECT_EQ(skew_in(Integers(63, 7), 1000), std::nullopt);
  EXPECT_EQ(skew_in(Integers(999, 7), 1000, 7), std::nullopt);
  EXPECT_EQ(skew_in(Integers(999, 7), 31), std::nullopt);
  EXPECT_EQ(skew_in(Integers(999, 0), 0), std::nullopt);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail
