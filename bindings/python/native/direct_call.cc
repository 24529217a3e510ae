// Calling an object through its Python __call__ takes as long as a small look-up does. Where that
// method only hands its arguments on, the class's call slot can do so with no frame. The method
// stays in the class for help(), subclasses, and the wording of errors.
#include <nanobind/nanobind.h>

#include <algorithm>
#include <array>
#include <cstddef>

#include "families.h"

namespace kernstamp::python {
namespace {

namespace nb = nanobind;

constexpr std::size_t kMostParameters = 16;

struct Forwarding {
  ternaryfunc through_method;
  PyObject* target;
  std::size_t count, positional;  // They include `self`.
  std::array<PyObject*, kMostParameters> names, defaults;
};

// A slot has no closure, so this serves one class. Its references are never released.
Forwarding forwarding;

// Returns false for any call but an ordinary one. Names in source code are interned.
bool bind(PyObject* arguments, PyObject* keywords, PyObject** values) {
  const auto given = static_cast<std::size_t>(PyTuple_GET_SIZE(arguments)) + 1;
  if (given > forwarding.positional) return false;
  for (std::size_t i = 1; i < given; ++i) values[i] = PyTuple_GET_ITEM(arguments, i - 1);
  const auto* const names = forwarding.names.data();
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, &name, &value) != 0;) {
    const auto* found = std::find(names + given, names + forwarding.count, name);
    if (found == names + forwarding.count) return false;
    values[found - names] = value;
  }
  return std::find(values, values + forwarding.count, nullptr) == values + forwarding.count;
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  std::array values = forwarding.defaults;
  values[0] = self;
  if (!bind(arguments, keywords, values.data())) {
    return forwarding.through_method(self, arguments, keywords);
  }
  // The dictionary may be the caller's own, which another thread could change during the call.
  for (std::size_t i = 0; i < forwarding.count; ++i) Py_INCREF(values[i]);
  PyObject* result = PyObject_Vectorcall(forwarding.target, values.data(), forwarding.count, {});
  for (std::size_t i = 0; i < forwarding.count; ++i) Py_DECREF(values[i]);
  return result;
}

// `kind.__call__` must do no more than return `target` of all its parameters, in their order.
// Python gives a subclass its usual slot, and restores this one if __call__ is assigned to.
void call_directly(const nb::type_object& kind, nb::callable target) {
  const nb::object method = kind.attr("__call__"), code = method.attr("__code__");
  auto* type = reinterpret_cast<PyTypeObject*>(kind.ptr());
  Forwarding made{};
  made.through_method = type->tp_call;
  made.target = target.release().ptr();
  made.positional = nb::cast<std::size_t>(code.attr("co_argcount"));
  made.count = made.positional + nb::cast<std::size_t>(code.attr("co_kwonlyargcount"));
  const nb::tuple by_position(method.attr("__defaults__"));
  const nb::dict by_name(method.attr("__kwdefaults__"));
  const std::size_t required = made.positional - by_position.size();
  for (std::size_t i = 0; i < made.count; ++i) {
    nb::object name = code.attr("co_varnames")[i], fallback;
    if (i >= required && i < made.positional) fallback = by_position[i - required];
    if (by_name.contains(name)) fallback = by_name[name];
    made.names.at(i) = name.release().ptr();
    made.defaults.at(i) = fallback.release().ptr();
  }
  forwarding = made;
  type->tp_call = call;
}

}  // namespace

void bind_direct_call(nb::module_& module) { module.def("call_directly", call_directly); }

}  // namespace kernstamp::python
