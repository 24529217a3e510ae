// Answers the package's questions about tensors, in a fraction of the time that Python takes.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>

#include "device.h"
#include "families.h"
#include "tensor_watch.h"
#include "torch.h"

namespace kernstamp::python {
namespace {

// Returns a NumPy array of the offsets and then `last`, which torch's bags leave out. It returns
// None unless they are a dense vector of 32-bit or 64-bit integers, on the host.
nb::object with_last_offset(nb::handle tensor, std::int64_t last) {
  const Torch* torch = Torch::get();
  if (torch == nullptr || !torch->is_tensor(tensor)) return nb::none();
  std::optional<Array> room;
  const Array* offsets = torch->show(tensor, kCpu, room);
  if (offsets == nullptr) return nb::none();
  const bool wide = offsets->is_dense(Element::i64, 1);
  if (!wide && !offsets->is_dense(Element::i32, 1)) return nb::none();
  const nb::object result = new_array(nb::make_tuple(offsets->size() + 1), Element::i64);
  auto* to = static_cast<std::int64_t*>(Array(result, "").data());
  to = wide ? std::copy_n(static_cast<const std::int64_t*>(offsets->data()), offsets->size(), to)
            : std::copy_n(static_cast<const std::int32_t*>(offsets->data()), offsets->size(), to);
  *to = last;
  return result;
}

}  // namespace

void bind_tensors(nb::module_& module) {
  module.def("bytes_of_tensor", TensorSnapshot::bytes_of);
  module.def("hold_storage", hold_storage);
  module.def("install_torch", Torch::install);
  module.def("with_last_offset", with_last_offset);
  module.def("layouts", [](const nb::tuple& tensors) { return layouts(tensors, {}); });
}

}  // namespace kernstamp::python
