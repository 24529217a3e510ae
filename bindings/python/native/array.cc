#include "array.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <string_view>
#include <utility>

#include "families.h"
#include "kernstamp/detail/checks.h"

namespace kernstamp::python {
namespace {

constexpr std::pair<const char*, Element> kNames[] = {
    {"float32", Element::f32},   {"float16", Element::f16},     {"bfloat16", Element::bf16},
    {"uint16", Element::bits16}, {"int16", Element::bits16},    {"uint8", Element::u8},
    {"int32", Element::i32},     {"int64", Element::i64},       {"float64", Element::f64},
    {"complex64", Element::c64}, {"complex128", Element::c128}, {"int8", Element::i8},
    {"uint32", Element::u32},    {"uint64", Element::u64},      {"bool", Element::boolean}};

// These are found on first use, so that a build needs no NumPy to generate the stub. They are never
// released, since the module is not unloaded.
const auto& numpy() {
  static struct {
    PyObject *ndarray, *memmap, *empty;
    std::array<PyObject*, kElements> dtypes;  // They are indexed by Element.
  } found;
  if (found.ndarray == nullptr) {
    const nb::module_ np = nb::module_::import_("numpy");
    const auto keep = [](nb::object object) { return object.release().ptr(); };
    for (const auto& [name, element] : kNames) {
      found.dtypes[static_cast<std::size_t>(element)] =
          keep(np.attr("dtype")(element == Element::bf16 ? "uint16" : name));
    }
    found = {keep(np.attr("ndarray")), keep(np.attr("memmap")), keep(np.attr("empty")),
             found.dtypes};
  }
  return found;
}

// A format with another prefix than Z, for complex, is unaligned or of another byte order.
Element element_in(const Py_buffer& buffer) {
  if (buffer.format[0] == 'Z') {
    const std::string_view part = buffer.format + 1;
    return part == "f" ? Element::c64 : part == "d" ? Element::c128 : Element::other;
  }
  if (buffer.format[0] == '\0' || buffer.format[1] != '\0') return Element::other;
  switch (buffer.format[0]) {
    case 'f':
      return Element::f32;
    case 'd':
      return Element::f64;
    case 'e':
      return Element::f16;
    case '?':
      return Element::boolean;
    case 'B':
      return Element::u8;
    case 'b':
      return Element::i8;
    case 'I':
    case 'L':
    case 'Q':
      return buffer.itemsize == 4 ? Element::u32 : Element::u64;
    case 'i':
    case 'l':
    case 'q':
      return buffer.itemsize == 4 ? Element::i32 : Element::i64;
    default:
      return Element::other;
  }
}

template <class Item>
nb::typed<nb::tuple, Item, nb::ellipsis> per_axis(const Array& array,
                                                  Item (Array::*item)(std::size_t) const) {
  nb::list items;
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) items.append((array.*item)(axis));
  return nb::tuple(items);
}

}  // namespace

Element element_named(std::string_view dtype) {
  for (const auto& [name, element] : kNames) {
    if (name == dtype) return element;
  }
  return Element::other;
}

const char* name_of(Element element) {
  const auto* found =
      std::ranges::find(kNames, element, [](const auto& named) { return named.second; });
  return found == std::end(kNames) ? "" : found->first;
}

Array::Array(nb::handle source, std::string_view dtype) {
  if (!dtype.empty()) dtype_ = dtype;
  const int flags = dtype.empty() ? PyBUF_RECORDS_RO : PyBUF_STRIDES;
  if (PyObject_GetBuffer(source.ptr(), &buffer_, flags) != 0) throw nb::python_error();
  data_ = buffer_.buf;
  element_ = dtype_.empty() ? element_in(buffer_) : element_named(dtype_);
  item_bytes_ = static_cast<std::size_t>(buffer_.itemsize);
  ndim_ = static_cast<std::size_t>(buffer_.ndim);
  writable_ = buffer_.readonly == 0;
  size_ = std::accumulate(buffer_.shape, buffer_.shape + ndim_, std::int64_t{1}, std::multiplies());
}

Array::~Array() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
}

std::int64_t Array::stride_bytes(std::size_t axis) const {
  if (shape_ == nullptr) return buffer_.strides[axis];
  std::int64_t step = strides_ != nullptr ? strides_[axis] : 1;
  while (strides_ == nullptr && ++axis < ndim_) step *= shape_[axis];
  return step * static_cast<std::int64_t>(item_bytes_);
}

std::uintptr_t Array::end() const {
  auto last = reinterpret_cast<std::uintptr_t>(data_);
  for (std::size_t axis = 0; axis < ndim_; ++axis) {
    last += (shape(axis) - 1) * std::max<std::int64_t>(stride_bytes(axis), 0);
  }
  return last + item_bytes_;
}

bool Array::dense() const {
  if (size() == 0) return true;
  std::size_t step = item_bytes_;
  for (std::size_t axis = ndim_; axis-- > 0; step *= shape(axis)) {
    if (shape(axis) > 1 && std::cmp_not_equal(stride_bytes(axis), step)) return false;
  }
  return detail::is_aligned(data_, item_bytes_);
}

bool Array::has_rows() const {
  if (ndim_ != 2) return false;
  return size() == 0 ||
         ((shape(1) == 1 || std::cmp_equal(stride_bytes(1), item_bytes_)) &&
          (shape(0) == 1 || std::cmp_greater_equal(stride_bytes(0), shape(1) * item_bytes_)));
}

bool Array::has_aligned_rows() const {
  return has_rows() && (size() == 0 || (detail::is_aligned(data_, item_bytes_) &&
                                        (shape(0) == 1 || stride_bytes(0) % item_bytes_ == 0)));
}

bool is_numpy(nb::handle value) {
  const auto& np = numpy();
  return value.type().ptr() == np.ndarray || value.type().ptr() == np.memmap;
}

const Array* show_numpy(nb::handle value, std::optional<Array>& array) {
  // A buffer cannot describe the bfloat16 of ml_dtypes. Failing is slow, so that dtype is kept.
  static nb::handle bfloat16;
  static const nb::handle kDtype = PyUnicode_InternFromString("dtype");
  if (!bfloat16.is_valid() || !nb::getattr(value, kDtype).is(bfloat16)) {
    try {
      return &array.emplace(value, "");
    } catch (const nb::python_error&) {
      nb::object dtype = nb::getattr(value, kDtype);
      if (!dtype.attr("type").attr("__name__").equal(nb::str("bfloat16")) ||
          !nb::cast<bool>(dtype.attr("isnative"))) {
        return nullptr;
      }
      if (!bfloat16.is_valid()) bfloat16 = dtype.release();
    }
  }
  return &array.emplace(value, "bfloat16");
}

nb::tuple tuple_of(std::span<const std::size_t> numbers) {
  auto tuple = nb::steal<nb::tuple>(PyTuple_New(std::ssize(numbers)));
  if (!tuple.is_valid()) throw nb::python_error();
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(numbers[i]).release().ptr());
  }
  return tuple;
}

nb::object new_array(const nb::tuple& shape, Element element) {
  return nb::handle(numpy().empty)(shape,
                                   nb::handle(numpy().dtypes[static_cast<std::size_t>(element)]));
}

void bind_arrays(nb::module_& module) {
  nb::class_<Array>(module, "Array")
      .def(nb::init<nb::handle, std::string_view>())
      .def(nb::init<nb::handle>())
      .def_prop_ro("address", [](const Array& a) { return reinterpret_cast<uintptr_t>(a.data()); })
      .def_prop_ro("dtype", &Array::dtype)
      .def_prop_ro("itemsize", &Array::item_bytes)
      .def_prop_ro("writable", &Array::writable)
      .def_prop_ro("is_copy", &Array::is_copy)
      .def_prop_ro("shape", [](const Array& a) { return per_axis(a, &Array::shape); })
      .def_prop_ro("strides", [](const Array& a) { return per_axis(a, &Array::stride_bytes); })
      .def_prop_ro("size", &Array::size)
      .def_prop_ro("dense", &Array::dense)
      .def_prop_ro("has_rows", &Array::has_rows)
      .def_prop_ro("has_aligned_rows", &Array::has_aligned_rows);
}

}  // namespace kernstamp::python
