#include "embedding_bag/testing/oracle.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace kernstamp::embedding_bag::detail {
namespace {

struct Drawn {
  std::uint32_t bits;
  double value;
};

// A float of any width, built from its fields. One in 16 is subnormal if it is a 16-bit one.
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
  if (table == Table::u8 || table == Table::u8_rowwise) return 8;
  if (table == Table::u4_rowwise) return 4;
  return table == Table::u2_rowwise ? 2 : 0;
}

}  // namespace

KnownTable::KnownTable(Table table, std::int64_t rows, std::int64_t columns, std::mt19937& random)
    : dim(columns), packed(rows) {
  const int bits = code_bits(table);
  const int float_bits = table == Table::f32 || bits == 8 ? 32 : 16;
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
    for (std::int64_t column = 0; column < table.dim; ++column) {
      double sum = 0;
      double magnitude = 0;
      double most = -HUGE_VAL;
      double count = 0;
      for (std::int64_t j = 0; j < length; ++j) {
        const std::int64_t index = batch.indices[begin + j];
        if (index == batch.padding) continue;
        const double weight =
            batch.weights.empty() ? 1 : batch.weights[batch.positional ? j : begin + j];
        sum += weight * table.values[index * table.dim + column];
        magnitude += std::fabs(weight) * table.magnitudes[index * table.dim + column];
        most = std::max(most, table.values[index * table.dim + column]);
        ++count;
      }
      if (count == 0) {
        expected.push_back({0, 0});
      } else if (mode == Mode::max) {
        expected.push_back({static_cast<float>(most), 0});
      } else {
        const double divisor = mode == Mode::mean ? count : 1;
        expected.push_back({sum / divisor, (2 * count + 4) * kRounding * magnitude / divisor});
      }
    }
    begin += length;
  }
  return expected;
}

}  // namespace kernstamp::embedding_bag::detail
