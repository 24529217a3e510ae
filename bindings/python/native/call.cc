#include "call.h"

#include "forward_pass.h"
#include "settings.h"
#include "streams.h"

namespace kernstamp::python {
namespace {

constexpr const char* kPlaces = "kernstamp._arrays.place";

bool is_readable(const Torch* torch, nb::handle value, bool in_operator) {
  return torch != nullptr && (in_operator ? torch->is_tensor(value) : torch->is_plain(value));
}

const Torch* torch_for(const Lead& lead) {
  const Torch* torch = Torch::get();
  return lead.is_tensor && (lead.in_operator || !torch->is_watched()) ? torch : nullptr;
}

}  // namespace

bool is_plain(nb::handle value) {
  return is_numpy(value) || is_readable(Torch::get(), value, false);
}

Lead::Lead(const char* name, nb::handle array, bool in_operator)
    : name(name), array(array), in_operator(in_operator) {
  if (is_numpy(array) || PyList_CheckExact(array.ptr())) return;
  const Torch* torch = Torch::get();
  const auto known =
      is_readable(torch, array, in_operator) ? torch->device_of(array) : std::nullopt;
  is_tensor = known.has_value();
  device = known ? *known : nb::cast<int>(imported(kPlaces, "device_of")(name, array));
}

Call::Call(const Lead& lead, nb::handle wait, nb::handle place)
    : lead_(lead),
      wait_(wait),
      torch_(torch_for(lead)),
      place_(nb::borrow(place)),
      context_(context_on(lead.device)) {
  if ((!lead.in_operator && !PyBool_Check(wait.ptr())) ||
      (torch_ == nullptr && !is_numpy(lead.array)))
    this->place();
}

nb::handle Call::place() {
  if (!has_place()) {
    const nb::handle wait = lead_.in_operator ? Py_False : wait_;
    place_ = imported(kPlaces, "Place")(lead_.name, lead_.array, wait);
  }
  return place_;
}

Stream* Call::stream() {
  if (device() == kCpu) return nullptr;
  const auto borrow_torchs = [&](bool waits) {
    // All the arrays are torch's, which frees them on this stream, so the call need not wait.
    const std::uintptr_t own = torch_->current_stream(device());
    return borrow_stream(device(), own != 0 ? own : kLegacyStream, nb::none(),
                         waits || own == kPerThreadStream);
  };
  if (lead_.in_operator) {
    // Even a call that waits borrows the stream that does not, and so warms up for a capture.
    stream_ = stream_for_module(
        has_place() ? place_.attr("borrow_stream")(false) : borrow_torchs(false), wait_);
  } else if (has_place()) {
    stream_ = place_.attr("stream")();
  } else {
    stream_ = borrow_torchs(wait_.ptr() == Py_True);
    if (wait_.ptr() != Py_True) check_later(stream_);
  }
  return nb::cast<Stream*>(stream_);
}

bool Call::needs_gradient(nb::handle tensor) const {
  return !lead_.in_operator && requires_grad(tensor) && torch_->records_gradients();
}

bool Call::joins_graph() const { return has_place() && nb::cast<bool>(place_.attr("joins_graph")); }

const Array* Call::direct(nb::handle value) {
  std::optional<Array>& room = exported_.emplace_back(std::nullopt);
  if (is_numpy(value)) return device() == kCpu ? show_numpy(value, room) : nullptr;
  if (!is_readable(torch_, value, lead_.in_operator)) return nullptr;
  const Array* array = torch_->show(value, device(), room);
  if (array == nullptr) return nullptr;
  const bool is_integer = array->element() == Element::i64 || array->element() == Element::i32;
  return is_integer || !needs_gradient(value) ? array : nullptr;
}

const Array* Call::direct_output(nb::handle value) {
  const Array* array = joins_graph() ? nullptr : direct(value);
  if (array == nullptr || !array->writable()) return nullptr;
  if (!is_numpy(value)) torch_->mark_written(value);
  return array;
}

const Array& Call::take(const char* name, nb::handle value, const ArraySpec& spec,
                        const Array* tried) {
  if (tried != nullptr &&
      (tried->is_dense(spec.element, spec.ndim) || tried->is_dense(spec.other, spec.ndim)))
    return *tried;
  return *keep(place().attr("take")(name, value, imported(kPlaces, spec.name)));
}

void Call::follow(const nb::dict& tensors, bool are_constant) {
  if (tensors.empty()) return;
  if (torch_ != nullptr && (are_constant || !torch_->records_gradients())) return;
  for (const auto [name, tensor] : tensors) {
    if (torch_ == nullptr || requires_grad(tensor)) place().attr("follow")(name, tensor);
  }
}

const Array* Call::keep(nb::handle array) {
  return nb::cast<const Array*>(kept_.emplace_back(nb::borrow(array)));
}

Call::Result Call::empty(std::span<const std::size_t> shape, Element element) {
  std::optional<Array>& array = exported_.emplace_back(std::nullopt);
  nb::object made;
  if (torch_ != nullptr) {
    made = device() == kCpu ? torch_->empty_on_host(shape, element, array)
                            : torch_->empty_on_gpu(lead_.array, device(), shape, element, array);
  } else {
    made = new_array(tuple_of(shape), element);
    array.emplace(made, name_of(element));  // Naming the dtype spares NumPy describing it.
  }
  return {std::move(made), array ? &*array : nullptr};
}

nb::object Call::wrap(const Result& result) {
  if (!has_place()) return result.object;
  if (torch_ != nullptr) return place_.attr("joined")(result.object);
  return place_.attr("from_host")(result.object, result.array->element() == Element::bf16);
}

}  // namespace kernstamp::python
