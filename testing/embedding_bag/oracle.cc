#include "testing/embedding_bag/oracle.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace kernstamp::embedding_bag::detail {
namespace {

struct Drawn {
  std::uint32_t bits;
  double value;
};

// Builds a float of any width from its fields. One in 16 is subnormal if it is a 16-bit one.
Drawn draw_float(int exponent_bits, int fraction_bits, std::mt19937& random) {
  const int excess = (1 << (exponent_bits - 1)) - 1;
  const bool subnormal = exponent_bits == 5 && random() % 16 == 0;
  const int exponent = subnormal ? 0 : excess - 4 + static_cast<int>(random() % 8);
  const std::uint32_t fraction = random() % (1U << fraction_bits);
  const std::uint32_t sign = random() % 2;
  const double size = std::ldexp(fraction + (subnormal ? 0 : 1U << fraction_bits),
                                 std::max(exponent, 1) - excess - fraction_bits);
  return {(sign << exponent_bits | exponent) << fraction_bits | fraction, sign != 0 ? -size : size};
}

// Appends the low `count` bits of `value` to a little-endian run of `used` bits.
void append(std::vector<std::uint8_t>& row, std::size_t& used, std::uint32_t value, int count) {
  for (int bit = 0; bit < count; ++bit, ++used) {
    if (used % 8 == 0) row.push_back(0);
    row.back() |= (value >> bit & 1) << used % 8;
  }
}

int code_bits(Table table) {
  if (table == Table::u8 || table == Table::u8_rowwise || table == Table::u8_scale_first) return 8;
  if (table == Table::u4_rowwise || table == Table::u4_scale_first) return 4;
  return table == Table::u2_rowwise || table == Table::u2_scale_first ? 2 : 0;
}

struct Term {
  std::int64_t row;
  double weight;
};

// Returns the rows that a bag pools, and sets what its sum is divided by.
std::vector<Term> terms_of(const KnownTable& table, const Batch& batch, Mode mode,
                           std::int64_t begin, std::int64_t length, double& divisor) {
  const std::int64_t ids = batch.map ? std::ssize(*batch.map) : std::ssize(table.packed);
  std::vector<Term> terms;
  divisor = mode == Mode::mean || mode == Mode::mean_by_weight ? 0 : 1;
  for (std::int64_t j = 0; j < length; ++j) {
    if (!batch.mask.empty() && batch.mask[begin + j] == 0) continue;
    const std::int64_t index = batch.indices[begin + j];
    if (index == batch.padding || index >= ids || index < (batch.minus_one ? -1 : 0)) continue;
    const double weight =
        batch.weights.empty() ? 1 : batch.weights[batch.positional ? j : begin + j];
    if (mode == Mode::mean) divisor += 1;
    if (mode == Mode::mean_by_weight) divisor += weight;
    const std::int64_t row = batch.map && index >= 0 ? (*batch.map)[index] : index;
    if (row >= 0) terms.push_back({row, weight});
  }
  return terms;
}

// An error in one column moves every column, through the length. Where the errors are as long as
// the row, its direction may be any.
void normalize(std::span<Expected> row) {
  double length = 0;
  double error = 0;
  for (const auto [value, tolerance] : row) {
    length = std::hypot(length, value);
    error = std::hypot(error, tolerance);
  }
  for (auto& [value, tolerance] : row) {
    if (length != 0) value /= length;
    const double size = std::fabs(value);
    if (length > error) {
      tolerance = (tolerance + size * error) / (length - error) + size * 0x1p-18;
    } else {
      tolerance = error == 0 ? 0 : 2;
    }
  }
}

int fraction_bits_of(Output output) { return output == Output::f16 ? 10 : 7; }
int excess_of(Output output) { return output == Output::f16 ? 15 : 127; }

}  // namespace

KnownTable::KnownTable(Table table, std::int64_t rows, std::int64_t columns, std::mt19937& random)
    : dim(columns), packed(rows) {
  const int bits = code_bits(table);
  const bool scale_first = table >= Table::u8_scale_first;
  const int float_bits = table == Table::f32 || (bits == 8 && !scale_first) ? 32 : 16;
  const int exponent_bits = float_bits == 32 || table == Table::bf16 ? 8 : 5;
  const auto draw = [&] {
    return draw_float(exponent_bits, float_bits - 1 - exponent_bits, random);
  };
  for (std::vector<std::uint8_t>& row : packed) {
    std::size_t used = 0;
    const Drawn scale = draw();
    const Drawn bias = draw();
    for (std::int64_t column = 0; column < dim; ++column) {
      if (bits == 0) {
        const Drawn x = draw();
        append(row, used, x.bits, float_bits);
        values.push_back(x.value);
        magnitudes.push_back(std::fabs(x.value));
      } else {
        const std::uint32_t code = random() % (1U << bits);
        append(row, used, code, bits);
        values.push_back(code * scale.value + bias.value);
        magnitudes.push_back(code * std::fabs(scale.value) + std::fabs(bias.value));
      }
    }
    for (const Drawn& half_of_pair : {scale, bias}) {
      if (table == Table::u8) {
        scale_bias.push_back(std::bit_cast<float>(half_of_pair.bits));
      } else if (bits != 0) {
        append(row, used, half_of_pair.bits, float_bits);
      }
    }
    if (scale_first) std::rotate(row.begin(), row.end() - 4, row.end());
  }
}

std::vector<std::uint8_t> KnownTable::bytes(std::size_t gap) const {
  std::vector<std::uint8_t> all;
  for (const std::vector<std::uint8_t>& row : packed) {
    if (!all.empty()) all.insert(all.end(), gap, 0xFF);  // NaN in every float format
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

std::vector<Expected> pool_exactly(const KnownTable& table, const Batch& batch, Mode mode) {
  constexpr double kRounding = 0x1p-24;
  std::vector<Expected> expected;
  std::int64_t begin = 0;
  for (const std::int64_t length : batch.lengths) {
    double divisor = 0;
    const std::vector<Term> terms = terms_of(table, batch, mode, begin, length, divisor);
    const auto count = static_cast<double>(terms.size());
    for (std::int64_t column = 0; column < table.dim; ++column) {
      double sum = 0;
      double magnitude = 0;
      double most = -HUGE_VAL;
      for (const auto [row, weight] : terms) {
        sum += weight * table.values[row * table.dim + column];
        magnitude += std::fabs(weight) * table.magnitudes[row * table.dim + column];
        most = std::max(most, table.values[row * table.dim + column]);
      }
      if (terms.empty() || divisor == 0) {
        expected.push_back({0, 0});
      } else if (mode == Mode::max || mode == Mode::unpooled) {
        expected.push_back({static_cast<float>(most), 0});
      } else {
        expected.push_back(
            {sum / divisor, (2 * count + 4) * kRounding * magnitude / std::fabs(divisor)});
      }
    }
    if (batch.normalize) normalize(std::span(expected).last(table.dim));
    begin += length;
  }
  return expected;
}

double round_to(Output output, double value) {
  const int excess = excess_of(output);
  const int step = std::max(std::ilogb(value), 1 - excess) - fraction_bits_of(output);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -step)), step);
  return std::ilogb(rounded) > excess ? std::copysign(HUGE_VAL, value) : rounded;
}

double value_of(Output output, std::uint16_t bits) {
  const int width = fraction_bits_of(output);
  const int exponent = (bits & 0x7FFF) >> width;
  const int fraction = bits & ((1 << width) - 1);
  double size = std::ldexp(fraction + (exponent == 0 ? 0 : 1 << width),
                           std::max(exponent, 1) - excess_of(output) - width);
  if (exponent > 2 * excess_of(output)) size = fraction == 0 ? HUGE_VAL : std::nan("");
  return bits >> 15 != 0 ? -size : size;
}

}  // namespace kernstamp::embedding_bag::detail
