#include "torch.h"

#include <algorithm>
#include <string>
#include <utility>

#include "device.h"

namespace kernstamp::python {
namespace {

struct Members {
  Members(nb::handle tensor, nb::handle storage)
      : is_neg(tensor, "is_neg"),
        is_conj(tensor, "is_conj"),
        untyped_storage(tensor, "untyped_storage"),
        data_ptr(storage, "data_ptr"),
        requires_grad(tensor, "requires_grad"),
        is_cpu(tensor, "is_cpu"),
        device(tensor, "device"),
        dtype(tensor, "dtype") {}

  Method is_neg, is_conj, untyped_storage, data_ptr;
  Property requires_grad, is_cpu, device, dtype;
};

const Members* members = nullptr;  // They are never released, since the module is not unloaded.

}  // namespace

std::optional<int> device_in(const nb::dlpack::dltensor& layout) {
  const auto [kind, number] = layout.device;
  if (kind == nb::device::cuda::value) return number;
  if (kind == nb::device::cpu::value || kind == nb::device::cuda_host::value) return kCpu;
  return std::nullopt;
}

void Torch::install(nb::handle parts) {
  members = new Members(parts.attr("tensor"), parts.attr("storage"));
  constexpr const char* kName = "dlpack_exchange_api";
  const nb::object capsule =
      nb::getattr(parts.attr("tensor"), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  if (api->major == 1 && api->describe != nullptr) installed_ = new Torch(parts, *api);
}

Torch::Torch(nb::handle parts, const ExchangeApi& api)
    : api_(api),
      tensor_(parts.attr("tensor")),
      parameter_(parts.attr("parameter")),
      forward_ad_(parts.attr("forward_ad")),
      level_name_(checked(PyUnicode_InternFromString("_current_level"))),
      increment_version_(parts.attr("increment_version")),
      empty_(parts.attr("empty")),
      empty_keywords_(parts.attr("empty_keywords")),
      empty_on_current_gpu_(parts.attr("empty_on_current_gpu")),
      is_watched_(parts.attr("is_watched")),
      is_grad_enabled_(parts.attr("is_grad_enabled")),
      current_gpu_(parts.attr("current_gpu")),
      get_num_threads_(parts.attr("get_num_threads")) {
  for (const nb::handle sign : parts.attr("signs_of_watching"))
    signs_of_watching_.emplace_back(nb::borrow(sign));
  for (std::size_t each = 1; each < kElements; ++each) {  // The first is Element::other.
    dtypes_[each] =
        nb::getattr(parts.attr("module"), name_of(static_cast<Element>(each)), nb::none());
  }
}

bool Torch::is_tensor(nb::handle value) const {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(tensor_.ptr())) != 0;
}

bool Torch::is_watched() const {
  const bool may_be = nb::cast<int>(nb::getattr(forward_ad_, level_name_)) >= 0 ||
                      std::ranges::any_of(signs_of_watching_, &Function::says_yes);
  return may_be && is_watched_.says_yes();
}

Element Torch::element_of(nb::handle dtype) const {
  const auto* found = std::ranges::find_if(dtypes_, [&](nb::handle own) { return own.is(dtype); });
  return found == dtypes_.end() ? Element::other : static_cast<Element>(found - dtypes_.begin());
}

bool Torch::describe(nb::handle tensor, nb::dlpack::dltensor& layout) const {
  if (api_.describe(tensor.ptr(), &layout) == 0) return true;
  PyErr_Clear();
  return false;
}

std::optional<int> Torch::device_of(nb::handle tensor) const {
  if (members->is_cpu(tensor).ptr() == Py_True) return kCpu;  // This is quicker than describing it.
  nb::dlpack::dltensor layout;
  return describe(tensor, layout) ? device_in(layout) : std::nullopt;
}

const Array* Torch::show(nb::handle tensor, int device, std::optional<Array>& array) const {
  try {
    nb::dlpack::dltensor layout;
    if (is_negated(tensor) || !describe(tensor, layout) || device_in(layout) != device ||
        !Array::can_copy(layout)) {
      return nullptr;
    }
    Array& shown = array.emplace(layout);
    hold_storage(shown, tensor);
    const bool is_complex = layout.dtype.code == std::uint8_t(nb::dlpack::dtype_code::Complex);
    if (is_complex && members->is_conj(tensor).ptr() == Py_True) return nullptr;
    return shown.data() != nullptr || shown.size() == 0 ? &shown : nullptr;
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
  } catch (const nb::builtin_exception&) {  // NOLINT(bugprone-empty-catch)
  }
  return nullptr;  // Python tries again, and names the argument.
}

void Torch::mark_written(nb::handle tensor) const { increment_version_(nb::make_tuple(tensor)); }

// torch.empty would make a small call take half as long again.
nb::object Torch::empty_on_host(std::span<const std::size_t> shape, Element element,
                                std::optional<Array>& array) const {
  Versioned* managed = new_host_tensor(shape, element);
  array.emplace(managed->tensor);
  void* made = nullptr;
  if (api_.adopt(managed, &made) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(made));
}

// The memory is torch's own, since record_stream ignores a tensor that came through DLPack.
nb::object Torch::allocate_on_gpu(nb::handle like, int device, std::span<const std::size_t> shape,
                                  nb::handle dtype) const {
  const nb::object size = tuple_of(shape);
  std::array<std::size_t, Array::kMostCopiedAxes> strides{};
  if (!empty_on_current_gpu_.is_none() && shape.size() <= strides.size() &&
      nb::cast<int>(current_gpu_()) == device) {
    for (std::size_t axis = shape.size(), step = 1; axis-- > 0;) {
      strides[axis] = std::exchange(step, step * std::max<std::size_t>(shape[axis], 1));
    }
    return empty_on_current_gpu_(size, tuple_of({strides.data(), shape.size()}), dtype);
  }
  const nb::object where = members->device(like);
  PyObject* const values[] = {size.ptr(), dtype.ptr(), where.ptr()};
  return checked(PyObject_Vectorcall(empty_.ptr(), values, 0, empty_keywords_.ptr()));
}

nb::object Torch::empty_on_gpu(nb::handle like, int device, std::span<const std::size_t> shape,
                               Element element, std::optional<Array>& array) const {
  nb::object made =
      allocate_on_gpu(like, device, shape, dtypes_[static_cast<std::size_t>(element)]);
  // A mode can make torch.empty return anything, and a kernel is about to write it.
  nb::dlpack::dltensor layout;
  bool fits = is_tensor(made) && describe(made, layout) && device_in(layout) == device &&
              std::ranges::equal(shape, std::span(layout.shape, layout.ndim),
                                 std::equal_to<std::size_t>()) &&
              Array::can_copy(layout);
  fits = fits && array.emplace(layout).is_dense(element, shape.size()) &&
         (array->data() != nullptr || array->size() == 0);
  if (!fits) throw Error({Code::invalid_argument, "out: torch.empty made no plain tensor"});
  return made;
}

std::uintptr_t Torch::current_stream(int device) const {
  void* stream = nullptr;
  if (api_.current_work_stream(nb::device::cuda::value, device, &stream) != 0) {
    throw nb::python_error();
  }
  return reinterpret_cast<std::uintptr_t>(stream);
}

bool requires_grad(nb::handle tensor) { return members->requires_grad(tensor).ptr() == Py_True; }

bool is_negated(nb::handle tensor) { return members->is_neg(tensor).ptr() == Py_True; }

nb::object dtype_of(nb::handle tensor) { return members->dtype(tensor); }

nb::object storage_of(nb::handle tensor) { return members->untyped_storage(tensor); }

// A tensor keeps its shape when its storage is resized, as sharded training does to free one. And
// another thread may give it other storage during a call, so the array holds this one.
void hold_storage(Array& array, nb::handle tensor) {
  const nb::object storage = storage_of(tensor);
  array.hold(storage);
  const auto first = nb::cast<std::uintptr_t>(members->data_ptr(storage));
  const std::size_t bytes = nb::len(storage);
  if (array.size() != 0 && array.end() - first > bytes) {
    const std::string why = "its storage has been cut to " + std::to_string(bytes) + " bytes";
    throw nb::value_error((why + ", and no longer holds it").c_str());
  }
}

}  // namespace kernstamp::python
