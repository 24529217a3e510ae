// _fill.py works out the layout, and these run it.
#include <utility>

#include "fill/erased.h"
#include "python/array.h"
#include "python/device.h"
#include "python/families.h"

namespace kernstamp::python {
namespace {

using fill::detail::ErasedPlan;

ErasedPlan plan_for(const Context& context, std::size_t element_bytes, std::size_t count) {
  const auto key = std::pair(place_of(context), element_bytes);
  return cached<ErasedPlan>(key, {count}, [&](const Sizes& typical) {
    return *ErasedPlan::make(context, element_bytes, {.typical = typical});
  });
}

// The rectangle begins `start` bytes from the array's first element.
void fill_rectangle(const Array& out, std::int64_t start, std::size_t rows, std::size_t columns,
                    std::size_t pitch, const nb::bytes& value, Stream* stream) {
  const Context& context = context_of(stream);
  const ErasedPlan plan = plan_for(context, value.size(), rows * columns);
  const detail::Extent extent{static_cast<std::byte*>(out.data()) + start,
                              rows == 0 ? 0 : (rows - 1) * pitch + columns, value.size(),
                              place_of(context)};
  const fill::detail::PitchedRequest request{extent, rows, columns, pitch,
                                             plan.bits_at(value.data())};
  run_on(stream, [&](const cuda::Stream* on) { return plan.submit(request, on); });
}

void fill_sequence(const Array& out, std::uint64_t first, bool is_signed, Stream* stream) {
  const Context& context = context_of(stream);
  const ErasedPlan plan = plan_for(context, out.item_bytes(), out.size());
  const detail::Extent extent{out.data(), out.size(), out.item_bytes(), place_of(context)};
  run_on(stream,
         [&](const cuda::Stream* on) { return plan.sequence(extent, first, is_signed, on); });
}

}  // namespace

void bind_fill(nb::module_& module) {
  const nb::arg one;
  const auto stream = nb::arg().none();
  module.def("fill", fill_rectangle, one, one, one, one, one, one, stream);
  module.def("fill_sequence", fill_sequence, one, one, one, stream);
  module.def("explain_fill", [](int device, std::size_t element_bytes) {
    return describe(plan_for(context_on(device), element_bytes, 0));
  });
}

}  // namespace kernstamp::python
