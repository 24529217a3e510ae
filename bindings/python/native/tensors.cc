// Answers the package's questions about tensors, in a fraction of the time that Python takes.
#include <nanobind/nanobind.h>

#include "families.h"
#include "tensor_watch.h"
#include "torch.h"

namespace kernstamp::python {

void bind_tensors(nb::module_& module) {
  module.def("bytes_of_tensor", TensorSnapshot::bytes_of);
  module.def("hold_storage", hold_storage);
  module.def("install_torch", Torch::install);
  module.def("layouts", [](const nb::tuple& tensors) { return layouts(tensors, {}); });
}

}  // namespace kernstamp::python
