// This reads each table format by plain scalar code.
#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

inline constexpr std::size_t kHugePage = std::size_t{2} << 20;

// row_bytes() must have accepted the table.
inline const Format& format_of(Table table) { return kFormats[static_cast<std::size_t>(table)]; }

// A format whose pairs lie apart needs two floats a row, and the others none.
Status check_scale_bias(Table table, std::size_t rows, std::size_t floats) noexcept;

template <class T>
T element(const std::uint8_t* array, std::size_t i) {
  T value;
  std::memcpy(&value, array + i * sizeof value, sizeof value);
  return value;
}

inline float from_f16(std::uint16_t bits) {
  const std::uint32_t sign = std::uint32_t{bits & 0x8000U} << 16;
  const std::uint32_t rest = bits & 0x7FFFU;
  std::uint32_t wide = (rest << 13) + ((127U - 15U) << 23);
  if (rest >= 0x7C00) wide |= 0x7F800000U;
  if (rest < 0x0400) wide = std::bit_cast<std::uint32_t>(static_cast<float>(rest) * 0x1p-24F);
  return std::bit_cast<float>(sign | wide);
}

// Both round to nearest, and ties to even.
std::uint16_t to_f16(float value);
std::uint16_t to_bf16(float value);

// This reads one row. `row` is where its values or codes begin, and `pair` its scale and bias.
class RowReader {
 public:
  RowReader(Table table, const std::uint8_t* row, const std::uint8_t* pair);

  // This gives the stored float, or the code.
  [[nodiscard]] float stored(std::size_t column) const;
  [[nodiscard]] float decoded(std::size_t column) const;
  [[nodiscard]] float scale() const { return scale_; }
  [[nodiscard]] float bias() const { return bias_; }

 private:
  Table table_;
  const std::uint8_t* row_;
  float scale_ = 1;
  float bias_ = 0;
};

inline RowReader::RowReader(Table table, const std::uint8_t* row, const std::uint8_t* pair)
    : table_(table), row_(row) {
  if (format_of(table).pair_bytes == 8) {
    scale_ = element<float>(pair, 0);
    bias_ = element<float>(pair, 1);
  } else if (format_of(table).pair_bytes == 4) {
    scale_ = from_f16(element<std::uint16_t>(pair, 0));
    bias_ = from_f16(element<std::uint16_t>(pair, 1));
  }
}

inline float RowReader::stored(std::size_t column) const {
  if (table_ == Table::f32) return element<float>(row_, column);
  if (table_ == Table::f16) return from_f16(element<std::uint16_t>(row_, column));
  if (table_ == Table::bf16) {
    return std::bit_cast<float>(std::uint32_t{element<std::uint16_t>(row_, column)} << 16);
  }
  const std::size_t bits = format_of(table_).bits;
  const unsigned byte = row_[column * bits / 8];
  return static_cast<float>(byte >> (column * bits % 8) & ((1U << bits) - 1));
}

inline float RowReader::decoded(std::size_t column) const {
  if (format_of(table_).pair_bytes == 0) return stored(column);
  return ::fmaf(stored(column), scale_, bias_);
}

}  // namespace kernstamp::embedding_bag::detail
