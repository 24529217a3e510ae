// The more skewed the law, the fewer distinct rows a sample has. This finds the law that fits.
#include "embedding_bag/skew.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

namespace kernstamp::embedding_bag::detail {
namespace {

constexpr std::int64_t kMostDraws = 65536;
constexpr std::int64_t kLeastDraws = 64;  // Fewer often repeat no row, even when they are skewed.
constexpr int kStep = 5;
constexpr int kMostSkew = 400;

struct Counts {
  std::int64_t draws = 0;
  std::int64_t distinct = 0;
};

Counts count_rows(const Call& table, const Sample& sample) {
  constexpr std::int64_t kFree = -1;
  constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  std::vector<std::int64_t> seen(std::bit_ceil(2 * static_cast<std::size_t>(sample.count)), kFree);
  const std::size_t mask = seen.size() - 1;
  Counts counts;
  for (std::int64_t i = 0; i < sample.count; ++i) {
    const std::int64_t index = integer_at(sample.indices, sample.wide, i);
    if (index < 0 || index >= table.ids || index == table.padding) continue;
    std::size_t slot = static_cast<std::uint64_t>(index) * kGoldenRatio >> 40 & mask;
    while (seen[slot] != kFree && seen[slot] != index) slot = (slot + 1) & mask;
    ++counts.draws;
    counts.distinct += seen[slot] == kFree ? 1 : 0;
    seen[slot] = index;
  }
  return counts;
}

// Ranks within 3% of one another are about as likely, so they are summed as one band.
template <class Term>
double sum_over_ranks(std::int64_t rows, const Term& term) {
  double sum = 0;
  for (std::int64_t done = 0; done < rows;) {
    const std::int64_t band = std::min(done / 32 + 1, rows - done);
    sum += static_cast<double>(band) *
           term(static_cast<double>(done) + static_cast<double>(band + 1) / 2);
    done += band;
  }
  return sum;
}

double expected_distinct(std::int64_t rows, double draws, double hundredths) {
  const auto weight = [=](double rank) { return std::pow(rank, -hundredths / 100); };
  const double total = sum_over_ranks(rows, weight);
  return sum_over_ranks(
      rows, [&](double rank) { return -std::expm1(draws * std::log1p(-weight(rank) / total)); });
}

// This is the variance of the number of distinct rows among uniform draws.
double uniform_variance(double rows, double draws) {
  const double load = draws / rows;
  const double missed = std::exp(-load);
  return rows * missed * std::fabs(std::expm1(-load) + load * missed);
}

}  // namespace

// Many more draws than rows would reach every row under most laws.
std::int64_t sample_size(const Call& table, std::int64_t entries) noexcept {
  return std::min(entries, 2 * std::min(table.ids, kMostDraws / 2));
}

std::optional<int> skew_of(const Call& table, const Sample& sample) {
  const Counts counts = count_rows(table, sample);
  if (counts.draws < kLeastDraws) return std::nullopt;
  const auto draws = static_cast<double>(counts.draws);
  const auto distinct = static_cast<double>(counts.distinct);
  // The 1 allows for a chance repeat where hardly any is expected.
  const double chance = 4 * std::sqrt(uniform_variance(static_cast<double>(table.ids), draws)) + 1;
  if (expected_distinct(table.ids, draws, 0) - distinct <= chance) return 0;
  int low = 0;
  for (int high = kMostSkew / kStep; low < high;) {
    const int middle = (low + high) / 2;
    if (expected_distinct(table.ids, draws, (middle + 0.5) * kStep) > distinct) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low * kStep;
}

}  // namespace kernstamp::embedding_bag::detail
