#include "testing/embedding_bag/oracle.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "kernstamp/shipped_formats.h"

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

// A scale, a bias or a float of a table.
Drawn draw_real(Real type, std::mt19937& random) {
  if (type == Real::none) return {0, 0};
  if (type == Real::f16) return draw_float(5, 10, random);
  if (type != Real::e8m0) return draw_float(8, type == Real::f32 ? 23 : 7, random);
  const int exponent = static_cast<int>(random() % 8) - 4;
  return {static_cast<std::uint32_t>(127 + exponent), std::ldexp(1, exponent)};
}

Drawn draw_code(const Encoding& encoding, std::mt19937& random) {
  if (encoding.meaning == Meaning::e5m2) return draw_float(5, 2, random);
  const std::uint32_t code = random() % (1U << encoding.bits);
  if (encoding.meaning == Meaning::listed) return {code, encoding.values[code]};
  if (encoding.meaning == Meaning::integer) {
    const bool is_signed = encoding.flip != 0;
    const double below = is_signed ? 2 * (code & encoding.flip) : encoding.offset;
    return {code, code - below};
  }
  if (code % 128 == 127) return draw_code(encoding, random);  // E4M3's NaN
  const int exponent = static_cast<int>(code >> 3 & 15);
  const double size = std::ldexp(code % 8 + (exponent == 0 ? 0 : 8), std::max(exponent, 1) - 10);
  return {code, code >= 128 ? -size : size};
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
  const Format& format = format_of(table);
  const std::int64_t block = format.block != 0 ? format.block : dim;
  for (std::vector<std::uint8_t>& row : packed) {
    for (std::int64_t first = 0; first < dim; first += block)
      draw_block(format, block, row, random);
  }
}

void KnownTable::draw_block(const Format& format, std::int64_t columns,
                            std::vector<std::uint8_t>& row, std::mt19937& random) {
  const bool has_codes = format.scale != Real::none;
  const Real own = format.bits == 32                ? Real::f32
                   : format.meaning == Meaning::f16 ? Real::f16
                                                    : Real::bf16;
  const Drawn scale = has_codes ? draw_real(format.scale, random) : Drawn{0, 1};
  const Drawn bias = draw_real(format.bias, random);
  std::vector<std::uint32_t> codes;
  for (std::int64_t column = 0; column < columns; ++column) {
    const Drawn x = has_codes ? draw_code(format, random) : draw_real(own, random);
    codes.push_back(x.bits);
    values.push_back(x.value * scale.value + bias.value);
    magnitudes.push_back(std::fabs(x.value * scale.value) + std::fabs(bias.value));
  }

  std::size_t used = 0;
  const auto append_pair = [&] {
    append(row, used, scale.bits, 8 * size_of(format.scale));
    append(row, used, bias.bits, 8 * size_of(format.bias));
  };
  const bool pair_first = format.scale_first || format.codes_in_block != 0;
  if (pair_first) append_pair();
  for (std::int64_t i = 0; i < columns; ++i) {
    append(row, used, codes[format.halves ? i / 2 + i % 2 * columns / 2 : i], format.bits);
  }
  if (format.has_pairs_apart()) {
    for (const Drawn& each : {scale, bias}) scale_bias.push_back(std::bit_cast<float>(each.bits));
  } else if (!pair_first) {
    append_pair();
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
