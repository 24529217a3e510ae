// The workloads of one table and of a group make their tables and indices alike.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "kernstamp/embedding_bag.h"
#include "kernstamp/family/workload.h"
#include "testing/embedding_bag/workload/zipf.h"

namespace kernstamp::embedding_bag::workload {

using family::Job;

inline constexpr std::size_t kMaxTableBytes = std::size_t{512} << 20;  // It is past any cache.
inline constexpr std::size_t kMaxEntries = std::size_t{1} << 22;
inline constexpr std::size_t kUntimedBags = 64;
inline constexpr Sizes kUsualSizes = {.batch = 512, .rows = 100'000, .length = 20};

template <class T>
std::vector<T> repeated(std::vector<T> values, std::size_t size) {
  const std::size_t period = values.size();
  values.resize(size);
  for (std::size_t at = period; period != 0 && at < size; at += period) {
    std::copy_n(values.begin(), std::min(period, size - at), values.begin() + at);
  }
  return values;
}

// Terms that cancel would leave a long bag's rounding error far above its sum, and most of all
// where rows repeat. So such a table's values are positive.
inline std::vector<float> values_for_bags_of(Job& job, double length, std::size_t count) {
  constexpr double kLongestWithSigns = 24;
  std::vector<float> values = job.random<float>(count);
  if (length > kLongestWithSigns) {
    for (float& value : values) value += 1.5F;
  }
  return values;
}

// Quantising every row would take longer than the timing, so rows repeat after `distinct_values`.
inline Feature random_table(Job& job, Table format, std::size_t dim, std::size_t rows,
                            double length, std::size_t distinct_values) {
  const auto columns = static_cast<std::int64_t>(dim);
  const std::size_t row = row_bytes(format, columns).value();
  const std::size_t distinct = std::min(rows, distinct_values / dim | 1);
  const std::size_t pairs_in_row = format == Table::u8 ? 2 : 0;
  std::vector<std::uint8_t> packed(distinct * row);
  std::vector<float> pairs(distinct * pairs_in_row);
  const std::vector<float> values = values_for_bags_of(job, length, distinct * dim);
  quantize(format, columns, values, packed, pairs).throw_if_error();
  return {.format = format,
          .dim = columns,
          .table = job.input(repeated(std::move(packed), rows * row)),
          .scale_bias = job.input(repeated(std::move(pairs), rows * pairs_in_row))};
}

// Where an entry states no skew, a winner must suit both uniform and skewed indices.
inline Zipf law_for(std::size_t rows, std::optional<double> skew, std::size_t turn) {
  constexpr double kUsualSkew = 1.05;
  return {rows, skew.value_or(turn % 2 == 0 ? 0 : kUsualSkew)};
}

inline std::vector<float> positive_weights(Job& job, std::size_t count) {
  std::vector<float> weights = job.random<float>(count);
  for (float& weight : weights) weight = 0.75F + weight / 4;
  return weights;
}

inline double tolerance_for(double length) { return 2e-6 * std::max(length, 1.0); }

}  // namespace kernstamp::embedding_bag::workload
