#include "tables.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <memory>

#include "embedding_bag/format.h"
#include "embedding_bag/quantizer/table.h"
#include "families.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

using Format = eb::Table;

std::optional<Format> format_of_floats(Element element) {
  if (element == Element::f32) return Format::f32;
  if (element == Element::f16) return Format::f16;
  return element == Element::bf16 ? std::optional(Format::bf16) : std::nullopt;
}

Format format_of(const Array& table, nb::handle given, bool has_scale_bias) {
  const std::optional<Format> own = format_of_floats(table.element());
  const bool bytes = table.element() == Element::u8;
  if (given.is_none()) {
    if (own || (bytes && has_scale_bias)) return own.value_or(Format::u8);
    refuse("format: a table of {} needs one of {}", table.dtype(),
           nb::str(", ").attr("join")(names<Format>()));
  }
  const auto format = enumerator<Format>("format", given);
  const bool halves = format == Format::f16 || format == Format::bf16;
  if (format == own || bytes || (halves && table.element() == Element::bits16)) return format;
  const char* others = halves                  ? ", 16-bit integers or such floats"
                       : format == Format::f32 ? " or float32"
                                               : "";
  refuse("table: it holds {}, but must hold uint8{} for {}", table.dtype(), others, given);
}

std::size_t row_bytes(nb::handle format, std::int64_t dim) {
  return *eb::row_bytes(enumerator<Format>("format", format), dim);
}

// Inverts row_bytes.
std::int64_t dim_of(Format format, std::size_t row_bytes) {
  const eb::detail::Format& layout = eb::detail::format_of(format);
  const std::size_t pair = layout.row_bytes(0);
  if (row_bytes <= pair || row_bytes > SIZE_MAX / 8 ||
      (row_bytes - pair) % layout.unit_bytes() != 0) {
    refuse("table: no row of {} has {} bytes", layout.name, row_bytes);
  }
  return static_cast<std::int64_t>((row_bytes - pair) / layout.unit_bytes() *
                                   layout.unit_columns());
}

std::pair<Format, std::int64_t> layout_of(const Array& table, nb::handle format_given,
                                          nb::handle dim_given, const Array* scale_bias) {
  const Format format = format_of(table, format_given, scale_bias != nullptr);
  if (scale_bias != nullptr && scale_bias->shape(1) != 2) {
    refuse("scale_bias: its shape is ({}, {}), but must be ({}, 2)", scale_bias->shape(0),
           scale_bias->shape(1), table.shape(0));
  }
  const std::size_t room = table.shape(1) * table.item_bytes();
  if (dim_given.is_none()) {
    const bool is_plain = room != 0 && format == format_of_floats(table.element());
    return {format, is_plain ? static_cast<std::int64_t>(table.shape(1)) : dim_of(format, room)};
  }
  const std::int64_t dim = integer("dim", dim_given, 1);
  if (const std::size_t needed = *eb::row_bytes(format, dim); needed > room) {
    refuse("dim: {} columns of {} take {} bytes, but a row has {}", dim, to_string(format), needed,
           room);
  }
  return {format, dim};
}

// The arrays of these two are on the host, and all but `rows` are dense.

// The output is new, so no pass need look for a bad row first.
void quantize(nb::handle format, const Array& rows, const Array& packed, const Array& scale_bias,
              std::size_t first_row, bool search, int threads) {
  const auto own = enumerator<Format>("format", format);
  const std::optional<Format> floats = format_of_floats(rows.element());
  const std::size_t count = rows.shape(0), dim = rows.shape(1);
  const std::size_t bytes = *eb::row_bytes(own, static_cast<std::int64_t>(dim));
  if (!floats || !(rows.dense() || rows.has_aligned_rows()) || packed.size() != count * bytes) {
    throw nb::value_error("the arrays do not fit the format");
  }
  eb::detail::check_scale_bias(own, count, scale_bias.size()).throw_if_error();
  const std::size_t stride = rows.rows_view<const std::byte>(detail::kHost).second;
  run_on(nullptr, [&](const cuda::Stream*) {
    return eb::detail::pack_table(own, {*floats, rows.data(), stride, count, dim, first_row},
                                  packed.view<std::uint8_t>().data(),
                                  scale_bias.view<float>().data(), {search, threads});
  });
}

nb::any dequantize(const Array& packed, nb::handle format, const Array* scale_bias) {
  const auto layout = layout_of(packed, format, nb::none(), scale_bias);
  const nb::object result = new_array(nb::make_tuple(packed.shape(0), layout.second), Element::f32);
  const Array rows(result, "");
  run_on(nullptr, [&](const cuda::Stream*) {
    return eb::dequantize(layout.first, layout.second, packed.view<const std::uint8_t>(),
                          rows.view<float>(),
                          scale_bias ? scale_bias->view<const float>() : View<const float>());
  });
  return nb::borrow<nb::any>(result);
}

// Returns bytes of the shape [rows, stride].
nb::ndarray<nb::numpy, std::uint8_t> allocate(nb::handle format, std::int64_t dim,
                                              std::size_t rows) {
  auto memory = std::make_unique<eb::TableMemory>(
      *eb::TableMemory::allocate(enumerator<Format>("format", format), dim, rows));
  std::uint8_t* data = memory->view().data();
  const std::size_t stride = memory->row_stride_bytes();
  return {data, {rows, stride}, capsule_of(std::move(memory))};
}

}  // namespace

Table::Table(Call& call, const nb::tuple& given) {
  const auto [source, word, pooling, padding, size, columns, scales, pruned, map] =
      unpack<9>(given);
  mode = enumerator<eb::Mode>("mode", pooling);
  nb::object named = nb::borrow(word);
  const Array* array = call.direct(source);
  if (array == nullptr || !array->has_rows() ||
      !(array->element() == Element::u8 || format_of_floats(array->element()) ||
        (array->element() == Element::bits16 && !named.is_none()))) {
    const nb::object pair =
        imported("kernstamp._tables", "take_table")(call.place(), source, named, columns);
    array = call.keep(pair[0]);
    named = pair[1];
  }
  const Array* pairs = scales.is_none() ? nullptr : &call.take("scale_bias", scales, kMatrix);
  std::tie(format, dim) = layout_of(*array, named, columns, pairs);
  std::tie(table, row_stride_bytes) = array->rows_view<const std::byte>(call.memory());
  rows = array->shape(0);
  if (pairs != nullptr) scale_bias = pairs->view<const float>(call.memory());
  pruning.minus_one = flag("pruned", pruned);
  if (!map.is_none())
    pruning.map = call.take("pruning_map", map, kMap).view<const std::int32_t>(call.memory());
  if (!padding.is_none()) padding_index = integer("padding_idx", padding);
  if (!size.is_none()) bag_size = integer("bag_size", size, 1);
}

void bind_tables(nb::module_& module) {
  // The package's own manifest may declare formats, which are known from their first registration.
  eb::register_kernels(Context()).throw_if_error();
  module.def("formats", names<Format>);
  nb::list apart;  // These have each row's scale and bias in a second array.
  for (const eb::detail::Format& format : eb::detail::kFormats) {
    if (format.has_pairs_apart()) apart.append(format.name);
  }
  module.attr("TWO_ARRAY_FORMATS") = apart;  // The stub of a tuple of one would lack its comma.
  module.def("declaration_of", [](nb::handle format) -> std::optional<std::string> {
    const char* text = eb::detail::format_of(enumerator<Format>("format", format)).declaration;
    return text != nullptr ? std::optional<std::string>(text) : std::nullopt;
  });
  module.def("allocate_table", allocate, kOrNone, kArg, kArg);
  module.def("quantize", quantize);
  module.def("dequantize", dequantize, kArg, kOrNone, kOrNone);
  module.def("row_bytes", row_bytes, kOrNone, kArg);
  module.def("dim_of", [](nb::handle format, std::size_t row_bytes) {
    return dim_of(enumerator<Format>("format", format), row_bytes);
  });
}

}  // namespace kernstamp::python
