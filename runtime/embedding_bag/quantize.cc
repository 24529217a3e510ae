// Packing and unpacking. Each step is one f32 operation in torch's order: a shorter formula, such
// as dividing by the scale, changes some bytes.
#include <cmath>
#include <cstring>
#include <span>

#include "core/interrupt.h"
#include "embedding_bag/format.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag {
namespace {

using detail::Format;
using kernstamp::detail::Extent;
using kernstamp::detail::extent;
using Row = std::span<const float>;

// A code is rint((x - bias) * factor), and stands for code * scale + bias.
struct Grid {
  float scale;
  float bias;
  float factor;
};

constexpr float kLeastF16 = 0x1p-24F;

float round_to_f16(float value) { return detail::from_f16(detail::to_f16(value)); }

Grid grid_for(const Format& format, Row row) {
  float low = row[0];
  float high = row[0];
  for (const float x : row) {
    low = x < low ? x : low;
    high = x > high ? x : high;
  }
  const auto top = static_cast<float>((1U << format.bits) - 1);
  // So small a scale has too few bits in f16, or none. It is rounded up, and the codes follow it.
  if (format.scale_first && high > low && (high - low) / top < top * kLeastF16) {
    const float bias = round_to_f16(low);
    const float steps = ::ceilf((high - bias) / top / kLeastF16);
    const float scale = round_to_f16((steps > 1 ? steps : 1) * kLeastF16);
    return {scale, bias, 1.0F / scale};
  }
  if (format.bits == 8) return {(high - low) / 255.0F, low, 255.0F / (high - low + 1e-8F)};
  // The bias may round up past the maximum, and the scale is then negative.
  const float bias = round_to_f16(low);
  float scale = round_to_f16((high - bias) / top);
  if (scale == 0) scale = 1;
  return {scale, bias, 1.0F / scale};
}

float as_stored(Table table, float value) {
  if (table == Table::f16) return round_to_f16(value);
  if (table == Table::bf16)
    return std::bit_cast<float>(std::uint32_t{detail::to_bf16(value)} << 16);
  return value;
}

Status check_row(Table table, Row row, std::size_t number) {
  const Format& format = detail::format_of(table);
  for (std::size_t column = 0; column < row.size(); ++column) {
    if (__builtin_isfinite(as_stored(table, row[column]))) continue;
    return Status(Code::invalid_argument,
                  __builtin_isfinite(row[column]) ? "row {row}, column {column} is too large for it"
                                                  : "row {row}, column {column} is NaN or infinite",
                  number, column)
        .about(format.name)
        .blame("rows");
  }
  if (format.pair_bytes == 0) return {};
  const Grid grid = grid_for(format, row);
  const Table pair = format.pair_bytes == 4 ? Table::f16 : Table::f32;
  if (__builtin_isfinite(as_stored(pair, grid.scale)) &&
      __builtin_isfinite(as_stored(pair, grid.bias))) {
    return {};
  }
  return Status(Code::invalid_argument, "the scale or bias of row {row} is too large for it",
                number)
      .about(format.name)
      .blame("rows");
}

void pack_floats(Table table, Row row, std::uint8_t* to) {
  if (table == Table::f32) {
    std::memcpy(to, row.data(), row.size_bytes());
    return;
  }
  for (std::size_t column = 0; column < row.size(); ++column) {
    const auto bits = (table == Table::f16 ? detail::to_f16 : detail::to_bf16)(row[column]);
    std::memcpy(to + column * sizeof bits, &bits, sizeof bits);
  }
}

void pack_codes(const Format& format, Row row, std::uint8_t* codes, void* pair) {
  const Grid grid = grid_for(format, row);
  const auto top = static_cast<float>((1U << format.bits) - 1);
  std::memset(codes, 0, row.size() * format.bits / 8);
  for (std::size_t column = 0; column < row.size(); ++column) {
    const float exact = (row[column] - grid.bias) * grid.factor;
    const auto code = static_cast<unsigned>(::rintf(exact > top ? top : exact > 0 ? exact : 0));
    codes[column * format.bits / 8] |= code << (column * format.bits % 8);
  }
  if (format.pair_bytes == 8) {
    std::memcpy(pair, std::array{grid.scale, grid.bias}.data(), format.pair_bytes);
  } else {
    std::memcpy(pair, std::array{detail::to_f16(grid.scale), detail::to_f16(grid.bias)}.data(),
                format.pair_bytes);
  }
}

// Listens for an interrupt after about every million columns.
Status between_rows(std::size_t row, std::size_t columns) {
  if ((row * columns ^ (row + 1) * columns) >> 20 == 0 || !kernstamp::detail::interrupted())
    return {};
  return kernstamp::detail::unless_interrupted();
}

// This checks the arrays of a conversion in either direction, and returns the number of rows.
Result<std::size_t> check_arrays(Table table, std::int64_t dim, const Extent& rows,
                                 const Extent& packed, const Extent& scale_bias, bool packing) {
  namespace core = kernstamp::detail;
  KERNSTAMP_ASSIGN(const std::size_t bytes, row_bytes(table, dim));
  for (const auto& [name, view] :
       {std::pair{"rows", rows}, {"packed", packed}, {"scale_bias", scale_bias}}) {
    if (view.place != core::kHost) {
      return Status(Code::invalid_argument, "it must be in host memory").about(name);
    }
    if (!core::is_usable(view, core::kHost, view.element_bytes)) {
      return core::unusable(name, view, core::kHost, view.element_bytes);
    }
  }
  const auto columns = static_cast<std::size_t>(dim);
  const auto [have, per_row] =
      packing ? std::pair(rows.size, columns) : std::pair(packed.size, bytes);
  if (have % per_row != 0) {
    return Status(Code::invalid_argument, "its {have} elements are not whole rows of {row_size}",
                  have, per_row)
        .about(packing ? "rows" : "packed");
  }
  const std::size_t count = have / per_row;
  const auto [room, per_output] =
      packing ? std::pair(packed.size, bytes) : std::pair(rows.size, columns);
  const char* output = packing ? "packed" : "rows";
  if (!core::size_fits(count, per_output)) return core::too_large(output, count, per_output);
  if (room < count * per_output) return core::too_small(output, count * per_output, room);
  KERNSTAMP_TRY(detail::check_scale_bias(table, count, scale_bias.size));
  if (overlap(rows, packed) || overlap(rows, scale_bias) || overlap(packed, scale_bias)) {
    return Status(Code::invalid_argument, "rows, packed and scale_bias must not overlap");
  }
  return count;
}

}  // namespace

Status quantize(Table table, std::int64_t dim, View<const float> rows, View<std::uint8_t> packed,
                View<float> scale_bias) {
  KERNSTAMP_ASSIGN(const std::size_t count, check_arrays(table, dim, extent(rows), extent(packed),
                                                         extent(scale_bias), true));
  const Format& format = detail::format_of(table);
  const auto columns = static_cast<std::size_t>(dim);
  const auto row = [&](std::size_t r) { return Row(rows.data() + r * columns, columns); };

  for (std::size_t r = 0; r < count; ++r) {
    KERNSTAMP_TRY(between_rows(r, columns));
    KERNSTAMP_TRY(check_row(table, row(r), r));
  }
  for (std::size_t r = 0; r < count; ++r) {
    KERNSTAMP_TRY(between_rows(r, columns));
    std::uint8_t* to = packed.data() + r * format.row_bytes(dim);
    if (format.pair_bytes == 0) {
      pack_floats(table, row(r), to);
    } else if (format.fused) {
      pack_codes(format, row(r), to + format.codes_at(), to + format.pair_at(dim));
    } else {
      pack_codes(format, row(r), to, scale_bias.data() + 2 * r);
    }
  }
  return {};
}

Status dequantize(Table table, std::int64_t dim, View<const std::uint8_t> packed, View<float> rows,
                  View<const float> scale_bias) {
  KERNSTAMP_ASSIGN(const std::size_t count, check_arrays(table, dim, extent(rows), extent(packed),
                                                         extent(scale_bias), false));
  const Format& format = detail::format_of(table);
  const auto columns = static_cast<std::size_t>(dim);
  for (std::size_t r = 0; r < count; ++r) {
    KERNSTAMP_TRY(between_rows(r, columns));
    const std::uint8_t* from = packed.data() + r * format.row_bytes(dim);
    const detail::RowReader row(
        table, from + format.codes_at(),
        format.has_pairs_apart() ? reinterpret_cast<const std::uint8_t*>(scale_bias.data() + 2 * r)
                                 : from + format.pair_at(dim));
    for (std::size_t c = 0; c < columns; ++c) rows.data()[r * columns + c] = row.decoded(c);
  }
  return {};
}

}  // namespace kernstamp::embedding_bag
