// The oracle draws tables whose values it knows without decoding them, and pools them in float64.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <vector>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

struct Format;

struct KnownTable {
  KnownTable(Table table, std::int64_t rows, std::int64_t dim, std::mt19937& random);

  // Returns the rows with `gap` bytes of junk between them, and none after the last.
  [[nodiscard]] std::vector<std::uint8_t> bytes(std::size_t gap) const;

  std::int64_t dim;
  std::vector<std::vector<std::uint8_t>> packed;
  std::vector<float> scale_bias;  // for Table::u8
  std::vector<double> values;
  std::vector<double> magnitudes;  // |code * scale| + |bias|, which the error bound is stated in

 private:
  // Without blocks, a row is one.
  void draw_block(const Format& format, std::int64_t columns, std::vector<std::uint8_t>& row,
                  std::mt19937& random);
};

struct Batch {
  std::vector<std::int64_t> indices = {};
  std::vector<std::int64_t> lengths = {};
  std::vector<float> weights = {};
  bool positional = false;
  std::optional<std::int64_t> padding = {};
  std::optional<std::vector<std::int32_t>> map = {};
  bool minus_one = false;
  bool skip_bad = false;
  std::vector<std::int64_t> mask = {};
  bool normalize = false;
};

struct Expected {
  double value;
  double tolerance;  // the numeric contract's
};

std::vector<Expected> pool_exactly(const KnownTable& table, const Batch& batch, Mode mode);

// Rounds to the nearest number of a 16-bit format, with ties to even.
double round_to(Output output, double value);
double value_of(Output output, std::uint16_t bits);

}  // namespace kernstamp::embedding_bag::detail
