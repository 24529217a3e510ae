// Checks the arrays of a table that is packed or unpacked.
#include "core/interrupt.h"
#include "embedding_bag/format.h"
#include "embedding_bag/quantizer/table.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::embedding_bag {
namespace {

using detail::Format;
using kernstamp::detail::Extent;
using kernstamp::detail::extent;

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
                View<float> scale_bias, const Packing& how) {
  KERNSTAMP_ASSIGN(const std::size_t count, check_arrays(table, dim, extent(rows), extent(packed),
                                                         extent(scale_bias), true));
  const auto columns = static_cast<std::size_t>(dim);
  const detail::Unpacked from{Table::f32, rows.data(), columns * sizeof(float), count, columns};
  // A first pass finds a bad row before anything is written.
  KERNSTAMP_TRY(detail::pack_table(table, from, nullptr, nullptr, how));
  return detail::pack_table(table, from, packed.data(), scale_bias.data(), how);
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
        format, from + format.codes_at(),
        format.has_pairs_apart() ? reinterpret_cast<const std::uint8_t*>(scale_bias.data() + 2 * r)
                                 : from + format.pair_at(dim));
    for (std::size_t c = 0; c < columns; ++c) rows.data()[r * columns + c] = row.decoded(c);
  }
  return {};
}

}  // namespace kernstamp::embedding_bag
