// Takes only arguments that the kernels can use as they are. For others embedding_bag returns None,
// and _embedding_bag.py converts them or says what is wrong.
#include "kernstamp/embedding_bag.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string>
#include <string_view>
#include <tuple>

#include "python/array.h"
#include "python/device.h"
#include "python/families.h"

namespace kernstamp::python {
namespace {

namespace eb = embedding_bag;
using eb::Table;

// Calls `visit(value, name)` on each enumerator until it returns true, and returns that one.
template <class Enum, class Visit>
std::optional<Enum> find_in(const Visit& visit) {
  for (std::uint8_t number = 0;; ++number) {
    const std::string_view name = to_string(static_cast<Enum>(number));
    if (name == "unknown") return std::nullopt;
    if (visit(name)) return static_cast<Enum>(number);
  }
}

template <class Enum>
std::optional<Enum> parse(nb::handle given) {
  std::string_view text;
  if (!nb::try_cast(given, text)) return std::nullopt;
  return find_in<Enum>([text](std::string_view name) { return name == text; });
}

template <class Enum>
Enum named(nb::handle given) {
  const std::optional<Enum> value = parse<Enum>(given);
  if (!value) throw nb::value_error("unknown name");
  return *value;
}

template <class Enum>
nb::tuple names() {
  nb::list all;
  find_in<Enum>([&all](std::string_view name) { return all.append(name), false; });
  return nb::tuple(all);
}

// The inverse of row_bytes, or 0 if no dim has that size.
std::int64_t dim_of(Table table, std::size_t row_bytes) {
  const std::size_t four = *eb::row_bytes(table, 4);
  const std::size_t step = *eb::row_bytes(table, 8) - four;  // the codes of four columns
  const std::size_t pair = four - step;
  if (row_bytes <= pair || row_bytes > SIZE_MAX / 8 || (row_bytes - pair) * 4 % step != 0) return 0;
  return static_cast<std::int64_t>((row_bytes - pair) * 4 / step);
}

std::optional<Table> format_of(const Array& table, nb::handle given) {
  const Element element = table.element();
  const std::optional<Table> own = element == Element::f32    ? std::optional(Table::f32)
                                   : element == Element::f16  ? std::optional(Table::f16)
                                   : element == Element::bf16 ? std::optional(Table::bf16)
                                                              : std::nullopt;
  if (given.is_none()) return own;
  const std::optional<Table> format = parse<Table>(given);
  const bool halves = format == Table::f16 || format == Table::bf16;
  const bool fits = format == own || element == Element::u8 || (halves && element == Element::bits16);
  return fits ? format : std::nullopt;
}

bool is_integers(const Argument& given) {
  return given && given->ndim() == 1 && given->dense() &&
         (given->element() == Element::i32 || given->element() == Element::i64);
}

bool is_floats(const Argument& given, std::size_t ndim) {
  return given && given->ndim() == ndim && given->dense() && given->element() == Element::f32;
}

IndexView integers(const Array& array, detail::Place place) {
  if (array.element() == Element::i32) return array.view<const std::int32_t>(place);
  return array.view<const std::int64_t>(place);
}

void set_table(const Array& table, detail::Place place, eb::Args& args) {
  const std::size_t rows = table.shape(0);
  const std::size_t row = table.shape(1) * table.item_bytes();
  args.row_stride_bytes = rows > 1 ? static_cast<std::size_t>(table.stride_bytes(0)) : row;
  args.table = detail::ViewAccess::make(static_cast<const std::byte*>(table.data()),
                                        rows == 0 ? 0 : (rows - 1) * args.row_stride_bytes + row,
                                        place);
}

eb::Plan plan_for(const Context& context, const eb::Problem& problem, const std::string& kernel) {
  const auto key = std::tuple(place_of(context), problem.dim, problem.table, problem.index,
                              problem.mode, kernel);
  return cached<eb::Plan>(key, [&] {
    eb::register_kernels(context).throw_if_error();
    return *eb::plan(context, problem, {.kernel = kernel});
  });
}

nb::object pool(nb::handle table_given, nb::handle indices_given, nb::handle offsets_given,
                nb::handle lengths_given, nb::handle format_given, nb::handle mode_given,
                nb::handle weights_given, nb::handle positional_given, nb::handle scale_bias_given,
                nb::handle padding, nb::object result, nb::handle kernel_given, Stream* stream) {
  const Argument table(table_given);
  if (!table || !table->has_rows()) return nb::none();
  const Argument indices(indices_given);
  const Argument bounds(offsets_given.is_none() ? lengths_given : offsets_given);
  const Argument weights(weights_given);
  const Argument positional(positional_given);
  const Argument scale_bias(scale_bias_given);
  const std::optional<Table> format = format_of(*table, format_given);
  const std::optional<eb::Mode> mode = parse<eb::Mode>(mode_given);
  const bool by_lengths = !lengths_given.is_none();
  std::int64_t padding_index = 0;
  std::string kernel;
  if (!format || !mode || !is_integers(indices) || !is_integers(bounds) ||
      (by_lengths && !offsets_given.is_none()) || !(weights.is_none() || is_floats(weights, 1)) ||
      !(positional.is_none() || is_floats(positional, 1)) ||
      !(scale_bias.is_none() || (is_floats(scale_bias, 2) && scale_bias->shape(1) == 2)) ||
      !(padding.is_none() || nb::try_cast(padding, padding_index, false)) ||
      !(kernel_given.is_none() || nb::try_cast(kernel_given, kernel))) {
    return nb::none();
  }
  const std::int64_t dim = dim_of(*format, table->shape(1) * table->item_bytes());
  if (dim == 0) return nb::none();

  const Context& context = context_of(stream);
  const eb::Index index = indices->element() == Element::i32 ? eb::Index::i32 : eb::Index::i64;
  const eb::Plan plan = plan_for(context, {*format, dim, index, *mode}, kernel);

  const std::size_t bags = bounds->size() - (by_lengths || bounds->size() == 0 ? 0 : 1);
  if (result.is_none()) result = new_matrix(bags, static_cast<std::size_t>(dim));
  const Argument out(result);
  if (!is_floats(out, 2) || !out->writable() || out->shape(0) != bags ||
      std::cmp_not_equal(out->shape(1), dim)) {
    return nb::none();
  }

  const detail::Place place = place_of(context);
  eb::Args args{.indices = integers(*indices, place), .out = out->view<float>(place)};
  set_table(*table, place, args);
  (by_lengths ? args.lengths : args.offsets) = integers(*bounds, place);
  if (weights) args.weights = weights->view<const float>(place);
  if (positional) args.positional_weights = positional->view<const float>(place);
  if (scale_bias) args.scale_bias = scale_bias->view<const float>(place);
  if (!padding.is_none()) args.padding_index = padding_index;
  run_on(stream, [&](const cuda::Stream* on) { return on ? plan.run(args, *on) : plan.run(args); });
  return result;
}

// The arrays are dense, and on the host.
void convert(bool pack, nb::handle format, const Array& rows, const Array& packed,
             const Array* scale_bias) {
  const Table table = named<Table>(format);
  const auto dim = static_cast<std::int64_t>(rows.shape(1));
  const View<float> floats = rows.view<float>(detail::kHost);
  const View<std::uint8_t> bytes = packed.view<std::uint8_t>(detail::kHost);
  const View<float> pairs = scale_bias ? scale_bias->view<float>(detail::kHost) : View<float>();
  run_on(nullptr, [&](const cuda::Stream*) {
    return pack ? eb::quantize(table, dim, floats, bytes, pairs)
                : eb::dequantize(table, dim, bytes, floats, pairs);
  });
}

}  // namespace

void bind_embedding_bag(nb::module_& module) {
  module.attr("FORMATS") = names<Table>();
  module.attr("MODES") = names<eb::Mode>();
  const auto any = nb::arg().none();
  module.def("embedding_bag", pool, any, any, any, any, any, any, any, any, any, any, any, any, any);
  module.def("convert_table", convert, nb::arg(), nb::arg(), nb::arg(), nb::arg(), any);
  module.def("row_bytes", [](nb::handle format, std::int64_t dim) {
    return *eb::row_bytes(named<Table>(format), dim);
  });
  module.def("dim_of", [](nb::handle format, std::size_t row_bytes) {
    return dim_of(named<Table>(format), row_bytes);
  });
  module.def("explain_embedding_bag",
             [](int device, nb::handle table, nb::handle index, std::int64_t dim) {
               const eb::Problem problem{named<Table>(table), dim, named<eb::Index>(index)};
               return describe(plan_for(context_on(device), problem, ""));
             });
}

}  // namespace kernstamp::python
