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
  const bool fits =
      format == own || element == Element::u8 || (halves && element == Element::bits16);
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
  args.table =
      detail::ViewAccess::make(static_cast<const std::byte*>(table.data()),
                               rows == 0 ? 0 : (rows - 1) * args.row_stride_bytes + row, place);
}

eb::Plan plan_for(const Context& context, const eb::Problem& problem, const std::string& kernel) {
  const auto key = std::tuple(place_of(context), problem.dim, problem.table, problem.index,
                              problem.mode, kernel);
  return cached<eb::Plan>(key, [&] {
    eb::register_kernels(context).throw_if_error();
    return *eb::plan(context, problem, {.kernel = kernel});
  });
}

// The tuple that _embedding_bag.py calls a request.
class Request {
 public:
  explicit Request(const nb::tuple& given)
      : table_(given[0]),
        indices_(given[1]),
        offsets_(given[2]),
        lengths_(given[3]),
        weights_(given[4]),
        positional_weights_(given[5]),
        scale_bias_(given[6]),
        fits_(arrays_fit() && read_settings(given[7], given[8], given[9], given[10])) {}

  // The rest may be called only if this is true.
  [[nodiscard]] bool fits() const { return fits_; }

  [[nodiscard]] std::size_t dim() const { return static_cast<std::size_t>(problem_.dim); }
  [[nodiscard]] std::size_t bags() const {
    return lengths_ ? lengths_->size() : std::max<std::size_t>(offsets_->size(), 1) - 1;
  }

  [[nodiscard]] eb::Plan plan(const Context& context) const {
    return plan_for(context, problem_, kernel_);
  }

  [[nodiscard]] eb::Args args(const Array& out, detail::Place place) const {
    eb::Args args{.indices = integers(*indices_, place),
                  .padding_index = padding_,
                  .out = out.view<float>(place)};
    set_table(*table_, place, args);
    if (offsets_) args.offsets = integers(*offsets_, place);
    if (lengths_) args.lengths = integers(*lengths_, place);
    if (weights_) args.weights = weights_->view<const float>(place);
    if (positional_weights_)
      args.positional_weights = positional_weights_->view<const float>(place);
    if (scale_bias_) args.scale_bias = scale_bias_->view<const float>(place);
    return args;
  }

 private:
  [[nodiscard]] bool arrays_fit() const {
    return table_ && table_->has_rows() && is_integers(indices_) &&
           (offsets_.is_none() ? is_integers(lengths_)
                               : is_integers(offsets_) && lengths_.is_none()) &&
           (weights_.is_none() || is_floats(weights_, 1)) &&
           (positional_weights_.is_none() || is_floats(positional_weights_, 1)) &&
           (scale_bias_.is_none() || (is_floats(scale_bias_, 2) && scale_bias_->shape(1) == 2));
  }

  bool read_settings(nb::handle format, nb::handle mode, nb::handle padding, nb::handle kernel) {
    const std::optional<Table> table = format_of(*table_, format);
    const std::optional<eb::Mode> pooling = parse<eb::Mode>(mode);
    if (!table || !pooling) return false;
    problem_ = {*table, dim_of(*table, table_->shape(1) * table_->item_bytes()),
                indices_->element() == Element::i32 ? eb::Index::i32 : eb::Index::i64, *pooling};
    return problem_.dim != 0 &&
           (padding.is_none() || nb::try_cast(padding, padding_.emplace(), false)) &&
           (kernel.is_none() || nb::try_cast(kernel, kernel_));
  }

  Argument table_, indices_, offsets_, lengths_, weights_, positional_weights_, scale_bias_;
  eb::Problem problem_;
  std::optional<std::int64_t> padding_;
  std::string kernel_;
  bool fits_;
};

nb::object result_shape(const nb::tuple& given) {
  const Request request(given);
  if (!request.fits()) return nb::none();
  return nb::make_tuple(request.bags(), request.dim());
}

// On the CPU, a `result` of None stands for a new NumPy array.
nb::object pool(const nb::tuple& given, nb::object result, Stream* stream) {
  const Request request(given);
  if (!request.fits()) return nb::none();
  const Context& context = context_of(stream);
  const eb::Plan plan = request.plan(context);
  if (result.is_none()) result = new_matrix(request.bags(), request.dim());
  const Argument out(result);
  if (!is_floats(out, 2) || !out->writable() || out->shape(0) != request.bags() ||
      out->shape(1) != request.dim()) {
    return nb::none();
  }
  const eb::Args args = request.args(*out, place_of(context));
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
  module.def("embedding_bag", pool, nb::arg(), any, any);
  module.def("embedding_bag_shape", result_shape);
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
