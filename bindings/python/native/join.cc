// Joins the bags of several look-ups into the one batch that a group takes.
#include "embedding_bag/join.h"

#include <vector>

#include "call.h"
#include "families.h"
#include "kernstamp/detail/checks.h"
#include "weights.h"

namespace kernstamp::python {
namespace {

namespace eb = embedding_bag::detail;

// Like the compiled code around it, this takes a tensor's storage to hold it. Asking would take as
// long as all the rest.
const Array* integers(const Call& call, nb::handle tensor, std::optional<Array>& array) {
  const Torch& torch = *Torch::get();
  nb::dlpack::dltensor layout;
  if (!torch.is_tensor(tensor) || is_negated(tensor) || !torch.describe(tensor, layout) ||
      device_in(layout) != call.device() || !Array::can_copy(layout)) {
    return nullptr;
  }
  const Array& shown = array.emplace(layout);
  const bool fits = (shown.element() == Element::i64 || shown.element() == Element::i32) &&
                    (shown.data() != nullptr || shown.size() == 0) &&
                    detail::is_aligned(shown.data(), shown.item_bytes());
  return fits ? &shown : nullptr;
}

// Returns the number of bags, or -1 if the arrays are not as the operator takes them.
std::int64_t take_list(Call& call, nb::handle ids, nb::handle bounds, nb::handle weights,
                       bool include_last_offset, eb::BagList& list) {
  std::optional<Array> rooms[2];
  const Array* indices = integers(call, ids, rooms[0]);
  if (indices == nullptr || indices->ndim() != (bounds.is_none() ? 2 : 1)) return -1;
  const auto step = [&](std::size_t axis) {
    return indices->stride_bytes(axis) / static_cast<std::int64_t>(indices->item_bytes());
  };
  list = {.indices = indices->data(),
          .count = static_cast<std::int64_t>(indices->size()),
          .columns = static_cast<std::int64_t>(indices->shape(indices->ndim() - 1)),
          .row_step = step(0),
          .column_step = step(indices->ndim() - 1),
          .wide_indices = indices->item_bytes() == 8};
  if (!weights.is_none()) {
    const View<const float> scales = take_weights(call, "weights", weights, indices->ndim());
    if (scales.size() != indices->size()) return -1;
    list.weights = scales.data();
  }
  if (bounds.is_none()) return static_cast<std::int64_t>(indices->shape(0));
  const Array* offsets = integers(call, bounds, rooms[1]);
  if (offsets != nullptr && !offsets->dense()) offsets = call.direct(bounds.attr("contiguous")());
  if (offsets == nullptr || offsets->ndim() != 1 || !offsets->dense()) return -1;
  list.offsets = offsets->data();
  list.wide_offsets = offsets->item_bytes() == 8;
  list.open_end = !include_last_offset;
  return static_cast<std::int64_t>(offsets->size()) - (include_last_offset ? 1 : 0);
}

// Returns the indices, offsets and weights, or None if these cannot be joined. `weights` is empty
// if there are none. A group's call that will `wait` finds bad offsets by itself.
nb::any join_bags(nb::handle table, const nb::list& indices, const nb::list& offsets,
                  const nb::list& weights, const nb::tuple& include_last_offset, bool wait) {
  auto nothing = nb::borrow<nb::any>(nb::none());
  const Lead lead("table", table, true);
  if (!lead.is_tensor) return nothing;
  Call call(lead, Py_False);
  std::vector<eb::BagList> lists(indices.size());
  std::int64_t bags = 0;
  std::size_t count = 0;
  for (std::size_t i = 0; i < lists.size(); ++i) {
    const std::int64_t own =
        take_list(call, indices[i], offsets[i], weights.empty() ? nb::handle(Py_None) : weights[i],
                  include_last_offset[i].ptr() == Py_True, lists[i]);
    if (own <= 0 || (i != 0 && own != bags)) return nothing;
    bags = own;
    lists[i].first = static_cast<std::int64_t>(count);
    if (__builtin_add_overflow(count, lists[i].count, &count)) return nothing;
  }
  const Call::Result all = call.empty({count}, Element::i64);
  const Call::Result bounds = call.empty({lists.size() * bags + 1}, Element::i64);
  const Call::Result scales =
      weights.empty() ? Call::Result{nb::none(), nullptr} : call.empty({count}, Element::f32);
  const eb::JoinedBags joined{static_cast<std::int64_t*>(all.array->data()),
                              static_cast<std::int64_t*>(bounds.array->data()),
                              weights.empty() ? nullptr : static_cast<float*>(scales.array->data()),
                              bags};
  Stream* stream = call.stream();
  const bool reports = stream != nullptr && (!wait || stream->is_capturing());
  run_on(stream, [&](const cuda::Stream* on) {
    if (on != nullptr) return eb::join(lists, joined, reports, *on);
    eb::join(lists, joined);
    return Status();
  });
  return nb::borrow<nb::any>(nb::make_tuple(all.object, bounds.object, scales.object));
}

}  // namespace

void bind_join(nb::module_& module) { module.def("join_bags", join_bags); }

}  // namespace kernstamp::python
