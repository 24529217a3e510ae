// Serves SciPy's sparse matrices, whose small products would otherwise be mostly Python.
#include <algorithm>
#include <numeric>

#include "array.h"
#include "bag_plans.h"
#include "embedding_bag/sizes.h"
#include "families.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

template <class T>
std::span<T> span_of(const Array& array) {
  return {static_cast<T*>(array.data()), array.size()};
}

// It is a counting sort, since SciPy's conversions trust the indices. Another thread may change the
// input, so each pass checks what it reads.
template <class Index>
nb::tuple sorted(std::size_t height, std::span<const Index> rows, std::span<const Index> columns,
                 bool compressed, std::span<const float> values) {
  const std::size_t count = rows.size();
  const nb::tuple shape = nb::make_tuple(count);
  // The offsets have a spare place in front, so that the cursors end up as the rows' ends.
  const nb::object offsets = new_array(nb::make_tuple(height + 2), Element::i64);
  const nb::object indices = new_array(shape, sizeof(Index) == 4 ? Element::i32 : Element::i64);
  const nb::object weights = new_array(shape, Element::f32);
  const auto cursors = span_of<std::uint64_t>(Array(offsets, "int64"));
  const auto to_columns = span_of<Index>(Array(indices, ""));
  const auto to_values = span_of<float>(Array(weights, "float32"));

  const auto place = [&](std::size_t entry, Index column) {
    const auto row = static_cast<std::size_t>(rows[entry]);
    if (row >= height || cursors[row + 1] >= count) return;
    const std::size_t at = cursors[row + 1]++;
    to_columns[at] = column;
    to_values[at] = values[entry];
  };
  run_on(nullptr, [&](const cuda::Stream*) {
    std::ranges::fill(cursors, 0);
    for (std::size_t entry = 0; entry < count; ++entry) {
      const Index row = rows[entry];
      if (static_cast<std::size_t>(row) >= height) {
        return Status(Code::index_out_of_range,
                      "position {position}: row {value} is outside its {rows} rows", entry, row,
                      height)
            .about("sparse");
      }
      ++cursors[static_cast<std::size_t>(row) + 2];
    }
    std::partial_sum(cursors.begin(), cursors.end(), cursors.begin());
    std::size_t entry = 0;
    for (; !compressed && entry < count; ++entry) place(entry, columns[entry]);
    for (std::size_t column = 0; compressed && column + 1 < columns.size(); ++column) {
      const auto end = static_cast<std::size_t>(columns[column + 1]);
      if (end < entry || end > count) {
        return Status(Code::invalid_offsets, "column {column}: indptr falls, or passes the data",
                      column)
            .about("sparse");
      }
      for (; entry < end; ++entry) place(entry, static_cast<Index>(column));
    }
    return Status();
  });
  return nb::make_tuple(offsets[nb::slice(height + 1)], indices, weights);
}

// Returns CSR's three arrays. `columns` has one for each entry, or if `compressed` is CSC's indptr,
// from 0 to the number of entries. The arrays are dense vectors, and the integers of one type.
nb::tuple sort_into_rows(std::size_t height, nb::handle rows, nb::handle columns, bool compressed,
                         nb::handle values) {
  const Array down(rows, ""), across(columns, ""), data(values, "");
  const Element index = down.item_bytes() == 4 ? Element::i32 : Element::i64;
  if (!down.is_dense(index, 1) || !across.is_dense(index, 1) || !data.is_dense(Element::f32, 1) ||
      data.size() != down.size() || (!compressed && across.size() != down.size())) {
    refuse("sparse: its indices and its data must be 1-D, and of one length");
  }
  const auto floats = span_of<const float>(data);
  if (index == Element::i32) {
    using Index = const std::int32_t;
    return sorted(height, span_of<Index>(down), span_of<Index>(across), compressed, floats);
  }
  using Index = const std::int64_t;
  return sorted(height, span_of<Index>(down), span_of<Index>(across), compressed, floats);
}

// Multiplies CSR by a dense float32 matrix or vector, all of NumPy. It returns None for any other
// call, and for one that fails: the general path then converts the arrays or words the error.
nb::any multiply_plainly(const nb::tuple& csr, std::size_t width, nb::handle table,
                         nb::handle threads) {
  const auto [offsets, columns, values] = unpack<3>(csr);
  std::optional<Array> rooms[4];
  auto show = [&, next = 0](nb::handle value) mutable -> const Array* {
    const Array* array = is_numpy(value) ? show_numpy(value, rooms[next++]) : nullptr;
    return array != nullptr && array->dense() ? array : nullptr;
  };
  const auto is_index = [](const Array* array) {
    return array != nullptr && array->ndim() == 1 &&
           (array->element() == Element::i32 || array->element() == Element::i64);
  };
  const Array* dense = show(table);
  if (dense == nullptr || dense->element() != Element::f32 || dense->size() == 0 ||
      (dense->ndim() != 1 && dense->ndim() != 2) || dense->shape(0) != width) {
    return nb::borrow<nb::any>(Py_None);
  }
  const Array *bounds = show(offsets), *ids = show(columns), *weights = show(values);
  if (!is_index(bounds) || !is_index(ids) || bounds->size() == 0 || weights == nullptr ||
      !weights->is_dense(Element::f32, 1)) {
    return nb::borrow<nb::any>(Py_None);
  }

  const std::size_t shape[] = {bounds->size() - 1, dense->size() / width};
  const nb::object result = new_array(tuple_of({shape, dense->ndim()}), Element::f32);
  const eb::Args args{
      .table = dense->view<const float>(),
      .indices = ids->index_view(detail::kHost),
      .offsets = bounds->index_view(detail::kHost),
      .weights = weights->view<const float>(),
      .out = Array(result, "float32").view<float>(),
      .threads = {static_cast<int>(integer("threads", threads, 1, eb::kMaxThreads))}};
  const eb::Problem problem{.dim = static_cast<std::int64_t>(shape[1]),
                            .index = ids->item_bytes() == 4 ? eb::Index::i32 : eb::Index::i64};
  const eb::Plan plan =
      plan_for(context_on(kCpu), problem, "", eb::detail::sizes_of(shape[0], width, ids->size()));
  bool is_done = false;
  run_on(nullptr, [&](const cuda::Stream*) {
    is_done = plan.run(args).ok();
    return Status();
  });
  return nb::borrow<nb::any>(is_done ? result.ptr() : Py_None);
}

}  // namespace

void bind_sparse(nb::module_& module) {
  module.def("sort_into_rows", sort_into_rows);
  module.def("multiply_plainly", multiply_plainly, kArg, kArg, kOrNone, kOrNone);
}

}  // namespace kernstamp::python
