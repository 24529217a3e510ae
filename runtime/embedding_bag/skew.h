// Estimates how skewed a table's indices are, as the exponent of a Zipf law.
#pragma once

#include <cstdint>
#include <optional>

#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// These indices are in host memory, and may have any values.
struct Sample {
  const void* indices;
  bool wide;
  std::int64_t count;
};

// Says how many of a table's `entries` are worth reading.
std::int64_t sample_size(const Call& table, std::int64_t entries) noexcept;

// Returns the exponent in hundredths: a multiple of 5, from 0 to 400. There is none if too few of
// the indices name a row. Only `ids` and `padding` are read from `table`.
std::optional<int> skew_of(const Call& table, const Sample& sample);

}  // namespace kernstamp::embedding_bag::detail
