#include "lists.h"

#include <cmath>
#include <type_traits>

namespace kernstamp::python {
namespace {

// These run no Python, so the list cannot change under them.

bool read_number(PyObject* item, std::int64_t& value) {
  if (!PyLong_Check(item) || PyBool_Check(item)) return false;
  int overflow = 0;
  value = PyLong_AsLongLongAndOverflow(item, &overflow);
  return overflow == 0;
}

bool read_number(PyObject* item, std::uint8_t& value) {
  std::int64_t wide = item == Py_True;
  if (!PyBool_Check(item) && !read_number(item, wide)) return false;
  value = static_cast<std::uint8_t>(wide);
  return wide == 0 || wide == 1;
}

bool read_number(PyObject* item, double& value) {
  if (PyFloat_Check(item)) {
    value = PyFloat_AS_DOUBLE(item);
    return true;
  }
  if (!PyLong_Check(item) || PyBool_Check(item)) return false;
  value = PyLong_AsDouble(item);
  if (value != -1 || PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

// Turns one of NumPy's scalars into Python's. It returns null for anything else.
nb::object from_numpy_scalar(nb::handle item) {
  static PyTypeObject* kinds[3];  // They are never released, since the module is not unloaded.
  const auto is = [&](std::size_t slot, const char* name) {
    if (kinds[slot] == nullptr)
      kinds[slot] = reinterpret_cast<PyTypeObject*>(imported("numpy", name).release().ptr());
    return PyObject_TypeCheck(item.ptr(), kinds[slot]) != 0;
  };
  if (is(0, "integer") && PyIndex_Check(item.ptr())) return checked(PyNumber_Index(item.ptr()));
  if (is(1, "floating")) return checked(PyNumber_Float(item.ptr()));
  if (is(2, "bool_")) return nb::bool_(item);
  return {};
}

nb::object shown(nb::handle value) { return imported("kernstamp._errors", "shown")(value); }

// Whatever may run Python holds its item, and each step looks at the list's length again.
template <class T>
class Reader {
 public:
  Reader(Call& call, const char* name) : call_(call), name_(name) {}

  Ragged read(nb::handle list, bool has_bags) {
    if (!has_bags) {
      values_.reserve(Py_SIZE(list.ptr()));
      add_numbers(list);
      return {finish(), {}};
    }
    values_.reserve(kUsualEntries);
    offsets_.reserve(Py_SIZE(list.ptr()) + 1);
    offsets_.push_back(0);
    for (Py_ssize_t i = 0; i < Py_SIZE(list.ptr()); ++i) {
      add_bag(nb::borrow(PySequence_Fast_GET_ITEM(list.ptr(), i)));
      offsets_.push_back(std::ssize(values_));
    }
    return {finish(), vector_of<std::int64_t>(offsets_, Element::i64)};
  }

 private:
  static constexpr std::size_t kUsualEntries = 128;
  static constexpr bool kIsMask = std::is_same_v<T, std::uint8_t>;
  static constexpr bool kIsReal = std::is_same_v<T, double>;

  void add_numbers(nb::handle list) {
    for (Py_ssize_t i = 0; i < Py_SIZE(list.ptr()); ++i) {
      PyObject* item = PySequence_Fast_GET_ITEM(list.ptr(), i);
      T value{};
      values_.push_back(read_number(item, value) ? value : convert(nb::borrow(item)));
    }
  }

  void add_bag(const nb::object& bag) {
    if (is_list(bag)) return add_numbers(bag);
    std::optional<Array> room;
    const Array* array = is_numpy(bag)            ? show_numpy(bag, room)
                         : call_.device() == kCpu ? call_.direct(bag)
                                                  : nullptr;
    if (!kIsMask && array != nullptr &&
        (add_array<std::int64_t>(*array, Element::i64) ||
         add_array<std::int32_t>(*array, Element::i32) ||
         (kIsReal &&
          (add_array<float>(*array, Element::f32) || add_array<double>(*array, Element::f64))))) {
      return;
    }
    const nb::object list = to_python(bag);
    if (!is_list(list)) {
      refuse_at(name_, {{"bag", std::ssize(offsets_) - 1}},
                nb::str("it is {}, but must be a list or a 1-D array").format(shown(bag)));
    }
    add_numbers(list);
  }

  template <class From>
  bool add_array(const Array& array, Element element) {
    if (!array.is_dense(element, 1)) return false;
    const auto* first = static_cast<const From*>(array.data());
    values_.insert(values_.end(), first, first + array.size());
    return true;
  }

  nb::object to_python(nb::handle value) {
    return imported("kernstamp._bags", "to_python")(call_.place(), name_, values_.size(), value);
  }

  T convert(const nb::object& item) {
    nb::object number = from_numpy_scalar(item);
    if (!number.is_valid()) number = to_python(item);
    if (T value{}; read_number(number.ptr(), value)) return value;
    const char* wanted = kIsMask   ? "a bool, 0 or 1"
                         : kIsReal ? "a real number that float32 can hold"
                                   : "an integer that int64 can hold";
    const std::int64_t position = std::ssize(values_), bag = std::ssize(offsets_) - 1;
    if (offsets_.empty()) {
      const char* hint =
          is_list(number) ? "; with offsets, lengths or a bag_size, lists are flat" : "";
      refuse_at(name_, {{"position", position}},
                nb::str("it is {}, but must be {}{}").format(shown(item), wanted, hint));
    }
    refuse_at(name_, {{"bag", bag}, {"position", position}},
              nb::str("element [{}][{}] is {}, but must be {}")
                  .format(bag, position - offsets_.back(), shown(item), wanted));
  }

  [[nodiscard]] nb::object finish() const {
    if constexpr (kIsReal) {
      // Beyond this range, _weights.py scales them, and Place checks that float32 holds them.
      const auto is_moderate = [](double weight) {
        return weight == 0 || (std::abs(weight) >= 0x1p-40 && std::abs(weight) <= 0x1p40);
      };
      if (std::ranges::all_of(values_, is_moderate)) return vector_of<float>(values_, Element::f32);
    }
    return vector_of<T>(values_, kIsMask ? Element::u8 : kIsReal ? Element::f64 : Element::i64);
  }

  Call& call_;
  const char* name_;
  std::vector<T> values_;
  std::vector<std::int64_t> offsets_;  // A flat list has none.
};

Ragged read(Call& call, const char* name, nb::handle list, Content content, bool has_bags) {
  if (content == Content::weights) return Reader<double>(call, name).read(list, has_bags);
  if (content == Content::mask) return Reader<std::uint8_t>(call, name).read(list, has_bags);
  return Reader<std::int64_t>(call, name).read(list, has_bags);
}

}  // namespace

bool holds_bags(nb::handle list) {
  if (Py_SIZE(list.ptr()) == 0) return true;
  const nb::object first = nb::borrow(PySequence_Fast_GET_ITEM(list.ptr(), 0));
  if (PyNumber_Check(first.ptr()) == 0) return true;
  // Arrays count as numbers, and a tensor of one element is even an index.
  return !PyLong_Check(first.ptr()) && !nb::getattr(first, "ndim", nb::int_(0)).equal(nb::int_(0));
}

nb::object read_list(Call& call, const char* name, nb::handle list, Content content) {
  return read(call, name, list, content, false).values;
}

Ragged read_lists(Call& call, const char* name, nb::handle lists, Content content) {
  return read(call, name, lists, content, true);
}

}  // namespace kernstamp::python
