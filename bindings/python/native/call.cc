#include "call.h"

#include "settings.h"

namespace kernstamp::python {

Call::Call(nb::handle place)
    : place_(nb::borrow(place)),
      device_(has_place() ? nb::cast<int>(place.attr("device")) : kCpu),
      context_(context_on(device_)),
      rules_(has_place() ? place.attr("export_rules")() : nb::none()) {}

nb::handle Call::place() {
  if (!has_place()) place_ = imported("kernstamp._arrays.place", "Place")(place_, nb::none());
  return place_;
}

Stream* Call::stream() {
  if (device_ == kCpu) return nullptr;
  stream_ = place_.attr("stream")();
  return nb::cast<Stream*>(stream_);
}

const Array* Call::direct(nb::handle value) {
  std::optional<Array>& array = exported_.emplace_back(std::nullopt);
  if (device_ == kCpu && is_numpy(value)) {
    try {
      array.emplace(value, "");
    } catch (const nb::python_error&) {
      return nullptr;  // A buffer cannot describe its dtype.
    }
  } else if (rules_.is_none() ||
             !export_direct(nb::borrow<nb::tuple>(rules_), value, device_, array)) {
    return nullptr;
  }
  return array ? &*array : nullptr;
}

const Array* Call::direct_output(nb::handle value) {
  const Array* array = direct(value);
  if (array == nullptr || !array->writable()) return nullptr;
  return !has_place() || nb::cast<bool>(place_.attr("begin_write")(value)) ? array : nullptr;
}

const Array& Call::take(const char* name, nb::handle value, const ArraySpec& spec) {
  const Array* array = direct(value);
  if (array != nullptr &&
      (array->is_dense(spec.element, spec.ndim) || array->is_dense(spec.other, spec.ndim)))
    return *array;
  return *keep(place().attr("take")(name, value, imported("kernstamp._arrays.place", spec.name)));
}

const Array* Call::keep(nb::handle array) {
  return nb::cast<const Array*>(kept_.emplace_back(nb::borrow(array)));
}

}  // namespace kernstamp::python
