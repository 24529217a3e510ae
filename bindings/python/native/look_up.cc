#include "look_up.h"

#include <algorithm>
#include <array>
#include <span>

#include "bag_plans.h"
#include "embedding_bag/sizes.h"
#include "embedding_bag/threads.h"
#include "families.h"
#include "weights.h"

namespace kernstamp::python {
namespace {

const Array* dense_integers(Call& call, nb::handle tensor) {
  const Array* array = call.direct(tensor);
  if (array == nullptr || (array->element() != Element::i64 && array->element() != Element::i32)) {
    return nullptr;
  }
  if (!array->dense()) array = call.direct(tensor.attr("contiguous")());
  return array != nullptr && array->dense() ? array : nullptr;
}

bool have_one_shape(const Array& a, const Array& b) {
  bool same = a.ndim() == b.ndim();
  for (std::size_t axis = 0; same && axis < a.ndim(); ++axis) same = a.shape(axis) == b.shape(axis);
  return same;
}

// The result has these axes, and then its columns.
struct Rows {
  std::array<std::size_t, Array::kMostCopiedAxes> shape{};
  std::size_t axes = 1;
  std::size_t count = 1;
};

std::optional<Rows> take_bags(Call& call, const LookUp& given, bool unpooled, eb::Args& args) {
  const Array* indices = dense_integers(call, given.indices);
  if (indices == nullptr) return std::nullopt;
  args.indices = indices->index_view(call.memory());
  Rows rows;
  if (unpooled) {
    if (indices->ndim() >= rows.shape.size()) return std::nullopt;
    rows = {.axes = indices->ndim(), .count = indices->size()};
    for (std::size_t axis = 0; axis < rows.axes; ++axis) rows.shape[axis] = indices->shape(axis);
    return rows;
  }
  if (given.offsets.is_none()) {
    if (indices->ndim() != 2 || indices->shape(1) == 0) return std::nullopt;
    args.bag_size = static_cast<std::int64_t>(indices->shape(1));
    rows.count = indices->shape(0);
  } else {
    const Array* offsets = dense_integers(call, given.offsets);
    if (indices->ndim() != 1 || offsets == nullptr || offsets->ndim() != 1 ||
        offsets->size() == 0) {
      return std::nullopt;
    }
    args.offsets = offsets->index_view(call.memory());
    args.include_last_offset = given.include_last_offset;
    rows.count = offsets->size() - (given.include_last_offset ? 1 : 0);
  }
  if (!given.weights.is_none()) {
    const Array* weights = call.direct(given.weights);
    if (weights == nullptr || !have_one_shape(*weights, *indices)) return std::nullopt;
    args.weights = take_weights(call, "weights", given.weights, weights->ndim());
  }
  rows.shape[0] = rows.count;
  return rows;
}

// `dtype` is one of the three that kernels write.
nb::any in_operator(nb::handle table, nb::handle indices, nb::handle offsets, nb::handle weights,
                    nb::handle format, nb::handle mode, nb::handle padding,
                    bool include_last_offset, nb::handle dtype, nb::handle wait) {
  const Lead lead("table", table, true);
  if (!lead.is_tensor) return nb::borrow<nb::any>(nb::none());
  const Torch& torch = *Torch::get();
  return nb::borrow<nb::any>(look_up(torch, lead,
                                     {table, format, mode, padding, indices, offsets, weights,
                                      include_last_offset, torch.element_of(dtype), wait}));
}

}  // namespace

nb::object look_up(const Torch& torch, const Lead& lead, const LookUp& given) {
  Call call(lead, given.wait);
  const nb::handle none = Py_None;
  const Table table(call, nb::make_tuple(given.table, given.format, given.mode, given.padding, none,
                                         none, none, false, none));
  eb::Args args{.table = table.table,
                .row_stride_bytes = table.row_stride_bytes,
                .padding_index = table.padding_index};
  std::optional<Rows> rows = take_bags(call, given, table.mode == eb::Mode::unpooled, args);
  if (!rows) return nb::none();

  const Element element = given.output;
  rows->shape[rows->axes] = static_cast<std::size_t>(table.dim);
  const Call::Result made = call.empty(std::span(rows->shape.data(), rows->axes + 1), element);
  if (element == Element::f32) {
    args.out = made.array->view<float>(call.memory());
  } else {
    args.out16 = made.array->view<std::uint16_t>(call.memory());
  }
  if (call.device() == kCpu)
    args.threads.count = std::min(torch.threads(), eb::detail::kHasThreads ? eb::kMaxThreads : 1);

  const detail::Extent indices = detail::extent(args.indices);
  const eb::Problem problem{table.format, table.dim,
                            indices.element_bytes == 4 ? eb::Index::i32 : eb::Index::i64,
                            table.mode,
                            element == Element::f32   ? eb::Output::f32
                            : element == Element::f16 ? eb::Output::f16
                                                      : eb::Output::bf16};
  const eb::Plan plan = plan_for(call.context(), problem, "",
                                 eb::detail::sizes_of(rows->count, table.rows, indices.size));
  Stream* stream = call.stream();
  run_on(stream, [&](const cuda::Stream* on) {
    if (on == nullptr) return plan.run(args);
    args.workspace = stream->workspace(*plan.workspace_bytes(0));
    return plan.run(args, *on);
  });
  return made.object;
}

void bind_look_up(nb::module_& module) {
  module.def("look_up", in_operator, kArg, kArg, kOrNone, kOrNone, kArg, kArg, kOrNone, kArg, kArg,
             kArg);
}

}  // namespace kernstamp::python
