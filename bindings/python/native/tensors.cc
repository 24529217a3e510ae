// Reads torch's tensors, in a fraction of the time that the same steps take in Python.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <cstdint>
#include <string>

#include "call.h"
#include "families.h"

namespace kernstamp::python {
namespace {

// This is the start of DLPack's DLPackExchangeAPI, as major version 1 has it.
struct ExchangeApi {
  std::uint32_t major;
  std::uint32_t minor;
  const void* older;
  const void* owning_functions[3];
  int (*describe)(void* object, nb::dlpack::dltensor* out);  // may be null
};

// Calls a method with no arguments. Its name is never released, since the module is not unloaded.
class Method {
 public:
  explicit Method(const char* name) : name_(PyUnicode_InternFromString(name)) {}

  nb::object operator()(nb::handle self) const {
    PyObject* result = PyObject_CallMethodNoArgs(self.ptr(), name_);
    if (result == nullptr) throw nb::python_error();
    return nb::steal(result);
  }

 private:
  PyObject* name_;
};

struct Methods {
  Method is_neg{"is_neg"};
  Method untyped_storage{"untyped_storage"};
  Method data_ptr{"data_ptr"};
};

const Methods& methods() {
  static const Methods all;
  return all;
}

// A tensor keeps its shape when its storage is resized, as sharded training does to free one. And
// another thread may give it other storage during a call, so the array holds this one.
void hold_storage(Array& array, nb::handle tensor) {
  const nb::object storage = methods().untyped_storage(tensor);
  array.hold(storage);
  const auto first = nb::cast<std::uintptr_t>(methods().data_ptr(storage));
  const std::size_t bytes = nb::len(storage);
  if (array.size() != 0 && array.end() - first > bytes) {
    const std::string why = "its storage has been cut to " + std::to_string(bytes) + " bytes";
    throw nb::value_error((why + ", and no longer holds it").c_str());
  }
}

// Returns a NumPy array of the offsets and then `last`, which torch's bags leave out. It returns
// None unless they are a dense vector of 32-bit or 64-bit integers, on the host.
nb::object with_last_offset(const nb::tuple& rules, nb::handle tensor, std::int64_t last) {
  std::optional<Array> offsets;
  if (!export_direct(rules, tensor, kCpu, offsets) || !offsets) return nb::none();
  const bool wide = offsets->is_dense(Element::i64, 1);
  if (!wide && !offsets->is_dense(Element::i32, 1)) return nb::none();
  const nb::object result = new_array(nb::make_tuple(offsets->size() + 1), Element::i64);
  auto* to = static_cast<std::int64_t*>(Array(result, "").data());
  to = wide ? std::copy_n(static_cast<const std::int64_t*>(offsets->data()), offsets->size(), to)
            : std::copy_n(static_cast<const std::int32_t*>(offsets->data()), offsets->size(), to);
  *to = last;
  return result;
}

template <class T>
void append(std::string& bytes, const T* values, std::int32_t count = 1) {
  bytes.append(reinterpret_cast<const char*>(values), sizeof(T) * count);
}

void append_size(std::string& bytes, nb::handle storage) {
  const std::size_t size = nb::len(storage);
  append(bytes, &size);
}

// Returns bytes that are equal for lists of the same addresses, devices, dtypes, shapes, strides,
// signs and sizes of storage, or None if `kind` cannot describe them all. A caller that asks about
// the same tensors each time passes their `storages`, which is quicker.
nb::object layouts(const nb::type_object& kind, const nb::list& tensors, const nb::list& storages) {
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(kind, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nb::none();
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (api->major != 1 || api->describe == nullptr) return nb::none();
  auto* type = reinterpret_cast<PyTypeObject*>(kind.ptr());
  std::string bytes;
  bytes.reserve(tensors.size() * 80);
  for (const nb::handle tensor : tensors) {
    nb::dlpack::dltensor own;
    if (PyObject_TypeCheck(tensor.ptr(), type) == 0 || api->describe(tensor.ptr(), &own) != 0) {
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
    if (storages.empty()) append_size(bytes, methods().untyped_storage(tensor));
    bytes += methods().is_neg(tensor).ptr() == Py_True ? '-' : '+';
  }
  for (const nb::handle storage : storages) append_size(bytes, storage);
  return nb::bytes(bytes.data(), bytes.size());
}

}  // namespace

bool export_direct(const nb::tuple& rules, nb::handle tensor, int device,
                   std::optional<Array>& array) {
  const nb::handle kinds = rules[0], to_dlpack = rules[1], records = rules[2];
  if (!kinds.is_none() && PySequence_Contains(kinds.ptr(), tensor.type().ptr()) != 1) return false;
  try {
    if (methods().is_neg(tensor).ptr() == Py_True ||
        (records.ptr() == Py_True && nb::cast<bool>(tensor.attr("requires_grad")))) {
      return false;
    }
    hold_storage(array.emplace(to_dlpack(tensor)), tensor);
  } catch (const std::exception&) {
    return false;  // It may be sparse, say. Python tries again, and names the argument.
  }
  const auto [kind, number] = array->device();
  if (device != kCpu) return kind == nb::device::cuda::value && number == device;
  return kind == nb::device::cpu::value || kind == nb::device::cuda_host::value;
}

void bind_tensors(nb::module_& module) {
  module.def("hold_storage", hold_storage);
  module.def("has_rows", [](const nb::tuple& rules, nb::handle tensor, int device) {
    std::optional<Array> array;
    return export_direct(rules, tensor, device, array) && array && array->has_rows();
  });
  module.def("with_last_offset", with_last_offset);
  module.def("layouts", layouts);
}

}  // namespace kernstamp::python
