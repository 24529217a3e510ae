// Where some tensors lie, in a fraction of the time that their Python attributes take.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <string>

#include "python/families.h"

namespace kernstamp::python {
namespace {

namespace nb = nanobind;

// The start of DLPack's DLPackExchangeAPI, as major version 1 has it.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  const void* owning_functions[3];
  int (*describe)(void* object, nb::dlpack::dltensor* out);  // may be null
};

template <class T>
void append(std::string& bytes, const T* values, std::int32_t count = 1) {
  bytes.append(reinterpret_cast<const char*>(values), sizeof(T) * count);
}

// Bytes that are equal for lists of the same addresses, devices, dtypes, shapes and strides. None
// unless all are of `kind`, and it can describe them so.
nb::object layouts(const nb::type_object& kind, const nb::list& tensors) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(kind, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nb::none();
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (api->major != 1 || api->describe == nullptr) return nb::none();
  std::string bytes;
  for (const nb::handle tensor : tensors) {
    nb::dlpack::dltensor own;
    if (!nb::isinstance(tensor, kind) || api->describe(tensor.ptr(), &own) != 0) {
      PyErr_Clear();
      return nb::none();
    }
    append(bytes, &own.data);
    append(bytes, &own.byte_offset);
    append(bytes, &own.device);
    append(bytes, &own.dtype);
    append(bytes, &own.ndim);
    append(bytes, own.shape, own.ndim);
    if (own.strides != nullptr) append(bytes, own.strides, own.ndim);
  }
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

void bind_layouts(nb::module_& module) { module.def("layouts", layouts); }

}  // namespace kernstamp::python
