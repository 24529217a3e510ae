#include "requests.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <utility>

#include "names.h"

namespace kernstamp::python {
namespace {

using eb::Table;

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

bool holds(const Argument& given, Element element, std::size_t ndim = 1) {
  return given && given->element() == element && given->ndim() == ndim && given->dense();
}

bool holds_integers(const Argument& given) {
  return holds(given, Element::i64) || holds(given, Element::i32);
}

// Leaves `number` alone for None.
template <class Number>
bool read_number(nb::handle given, Number& number) {
  return given.is_none() || nb::try_cast(given, number, false);
}

IndexView integers(const Array& array, detail::Place place) {
  if (array.element() == Element::i32) return array.view<const std::int32_t>(place);
  return array.view<const std::int64_t>(place);
}

// From the first row to the end of the last, and the bytes from one row to the next.
template <class T>
std::pair<View<T>, std::size_t> span_of(const Array& matrix, detail::Place place) {
  const std::size_t rows = matrix.shape(0);
  const std::size_t row = matrix.shape(1) * matrix.item_bytes();
  const std::size_t stride = rows > 1 ? static_cast<std::size_t>(matrix.stride_bytes(0)) : row;
  const std::size_t bytes = rows == 0 ? 0 : (rows - 1) * stride + row;
  return {detail::ViewAccess::make(static_cast<T*>(matrix.data()), bytes / sizeof(T), place),
          stride};
}

}  // namespace

std::int64_t dim_of(Table table, std::size_t row_bytes) {
  const std::size_t four = *eb::row_bytes(table, 4);
  const std::size_t step = *eb::row_bytes(table, 8) - four;  // the codes of four columns
  const std::size_t pair = four - step;
  if (row_bytes <= pair || row_bytes > SIZE_MAX / 8 || (row_bytes - pair) * 4 % step != 0) return 0;
  return static_cast<std::int64_t>((row_bytes - pair) * 4 / step);
}

TableRequest::TableRequest(const nb::tuple& given)
    : table_(given[0]), scale_bias_(given[1]), pruning_map_(given[2]), fits_(read(given)) {}

bool TableRequest::read(const nb::tuple& given) {
  const nb::handle format = given[3], dim = given[4], mode = given[5], padding = given[6];
  const nb::handle pruned = given[7], bag_size = given[8];
  if (!table_ || !table_->has_rows() ||
      !(scale_bias_.is_none() ||
        (holds(scale_bias_, Element::f32, 2) && scale_bias_->shape(1) == 2)) ||
      !(pruning_map_.is_none() || holds(pruning_map_, Element::i32))) {
    return false;
  }
  const std::optional<Table> table = format_of(*table_, format);
  const std::optional<eb::Mode> pooling = parse<eb::Mode>(mode);
  if (!table || !pooling) return false;
  settings_.format = *table;
  settings_.mode = *pooling;

  const std::size_t room = table_->shape(1) * table_->item_bytes();
  if (dim.is_none()) {
    settings_.dim = dim_of(*table, room);
  } else {
    if (!read_number(dim, settings_.dim)) return false;
    const Result<std::size_t> row = eb::row_bytes(*table, settings_.dim);
    if (!row.ok() || *row > room) return false;
  }
  return settings_.dim != 0 &&
         (padding.is_none() || read_number(padding, settings_.padding_index.emplace())) &&
         nb::try_cast(pruned, settings_.pruning.minus_one, false) &&
         read_number(bag_size, settings_.bag_size) &&
         (bag_size.is_none() || settings_.bag_size > 0);
}

template <class Own>
void TableRequest::set(detail::Place place, Own& own) const {
  const auto [bytes, stride] = span_of<const std::byte>(*table_, place);
  own.table = bytes;
  own.row_stride_bytes = stride;
  own.padding_index = settings_.padding_index;
  own.pruning.minus_one = settings_.pruning.minus_one;
  own.bag_size = settings_.bag_size;
  if (scale_bias_) own.scale_bias = scale_bias_->view<const float>(place);
  if (pruning_map_) own.pruning.map = pruning_map_->view<const std::int32_t>(place);
}

template void TableRequest::set(detail::Place, eb::Args&) const;
template void TableRequest::set(detail::Place, eb::Feature&) const;

BatchRequest::BatchRequest(const nb::tuple& given)
    : indices_(given[0]),
      offsets_(given[1]),
      lengths_(given[2]),
      weights_(given[3]),
      positional_weights_(given[4]),
      skipped_(given[5]),
      fits_(read(given)) {}

bool BatchRequest::read(const nb::tuple& given) {
  const nb::handle output = given[6], bad_index = given[7], threads = given[8], kernel = given[9];
  const std::optional<eb::Output> element = parse<eb::Output>(output);
  std::string_view policy;
  if (!element || !nb::try_cast(bad_index, policy) || (policy != "fail" && policy != "skip")) {
    return false;
  }
  output_ = *element;
  bad_index_ = policy == "skip" ? eb::BadIndex::skip : eb::BadIndex::fail;
  return holds_integers(indices_) && (offsets_.is_none() || holds_integers(offsets_)) &&
         (lengths_.is_none() || holds_integers(lengths_)) &&
         (weights_.is_none() || holds(weights_, Element::f32)) &&
         (positional_weights_.is_none() || holds(positional_weights_, Element::f32)) &&
         (skipped_.is_none() ||
          (holds(skipped_, Element::i64) && skipped_->size() == 1 && skipped_->writable())) &&
         nb::try_cast(threads, threads_, false) && threads_ >= 1 && threads_ <= eb::kMaxThreads &&
         (kernel.is_none() || nb::try_cast(kernel, kernel_));
}

std::optional<std::size_t> BatchRequest::rows(std::size_t features, std::int64_t bag_size) const {
  if ((offsets_ ? 1 : 0) + (lengths_ ? 1 : 0) + (bag_size != 0 ? 1 : 0) != 1) return std::nullopt;
  if (bag_size != 0) return indices_->size() / static_cast<std::size_t>(bag_size);
  return (lengths_ ? lengths_->size() : std::max<std::size_t>(offsets_->size(), 1) - 1) / features;
}

bool BatchRequest::can_write(const Argument& out, std::size_t rows, std::size_t columns) const {
  if (!out || !out->writable() || !out->has_aligned_rows()) return false;
  const Element element = out->element();
  const bool right =
      output_ == eb::Output::f32
          ? element == Element::f32
          : element == Element::bits16 ||
                element == (output_ == eb::Output::f16 ? Element::f16 : Element::bf16);
  return right && out->shape(0) == rows && out->shape(1) == columns;
}

template <class Own>
void BatchRequest::set(const Array& out, detail::Place place, Own& own) const {
  own.indices = integers(*indices_, place);
  if (offsets_) own.offsets = integers(*offsets_, place);
  if (lengths_) own.lengths = integers(*lengths_, place);
  if (weights_) own.weights = weights_->view<const float>(place);
  if constexpr (std::is_same_v<Own, eb::Args>) {
    if (positional_weights_) own.positional_weights = positional_weights_->view<const float>(place);
  }
  if (skipped_) own.skipped = skipped_->view<std::int64_t>(place);
  own.bad_index = bad_index_;
  own.threads.count = threads_;
  if (output_ == eb::Output::f32) {
    std::tie(own.out, own.out_stride) = span_of<float>(out, place);
  } else {
    std::tie(own.out16, own.out_stride) = span_of<std::uint16_t>(out, place);
  }
  own.out_stride /= out.item_bytes();
}

template void BatchRequest::set(const Array&, detail::Place, eb::Args&) const;
template void BatchRequest::set(const Array&, detail::Place, eb::GroupArgs&) const;

}  // namespace kernstamp::python
