#include "module_call.h"

#include <algorithm>
#include <array>
#include <span>

#include "families.h"
#include "modules.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

template <std::size_t kCount>
using Names = std::array<PyObject*, kCount>;

// These references, and those of the kinds, are never released, since the module is not unloaded.
Names<3> methods, overrides;
Names<4> own_hooks, global_hooks;
Names<2> keyword_names;
nb::handle torch_globals;

template <class... Texts>
Names<sizeof...(Texts)> names_of(Texts... texts) {
  return {PyUnicode_InternFromString(texts)...};
}

struct Kind {
  PyTypeObject* type = nullptr;
  ternaryfunc through_python = nullptr;
  std::array<nb::handle, 3> usual;  // It has these under the names of `methods`.
};

Kind bag_kind, embedding_kind;

bool has_usual_methods(const Kind& kind) {
  const nb::handle type(reinterpret_cast<PyObject*>(kind.type));
  return std::ranges::equal(methods, kind.usual, [&](PyObject* name, nb::handle usual) {
    return nb::getattr(type, name, nb::none()).is(usual);
  });
}

bool are_empty(nb::handle owner, std::span<PyObject* const> names) {
  return std::ranges::all_of(names, [&](PyObject* name) {
    PyObject* hooks = PyDict_GetItem(owner.ptr(), name);
    return hooks != nullptr && PyDict_Check(hooks) && PyDict_GET_SIZE(hooks) == 0;
  });
}

bool only_calls_forward(const Kind& kind, PyObject* module) {
  const nb::object own = nb::steal(PyObject_GenericGetDict(module, nullptr));
  const auto is_set = [&](PyObject* name) { return PyDict_GetItem(own.ptr(), name) != nullptr; };
  return Py_TYPE(module) == kind.type && own.is_valid() && are_empty(own, own_hooks) &&
         are_empty(torch_globals, global_hooks) && std::ranges::none_of(overrides, is_set) &&
         has_usual_methods(kind);
}

// Returns None unless the arguments are those of forward, with `input` by position.
nb::object forward(const Kind& kind, PyObject* module, PyObject* arguments, PyObject* keywords) {
  const Py_ssize_t count = &kind == &bag_kind ? 3 : 1, given = PyTuple_GET_SIZE(arguments);
  Py_ssize_t unread = keywords != nullptr ? PyDict_GET_SIZE(keywords) : 0;
  if (given < 1 || given > count) return nb::none();
  std::array<nb::object, 3> values;
  for (Py_ssize_t i = 0; i < count; ++i) {
    PyObject* value = i < given ? PyTuple_GET_ITEM(arguments, i) : nullptr;
    if (i >= given && unread != 0) {
      value = PyDict_GetItem(keywords, keyword_names[i - 1]);
      if (value != nullptr) --unread;
    }
    values[i] = value != nullptr ? nb::borrow(value) : nb::none();
  }
  if (unread != 0) return nb::none();
  return count == 1 ? embed(module, values[0]) : pool_bags(module, values[0], values[1], values[2]);
}

template <const Kind& kKind>
PyObject* call(PyObject* module, PyObject* arguments, PyObject* keywords) {
  try {
    if (only_calls_forward(kKind, module)) {
      nb::object result = forward(kKind, module, arguments, keywords);
      if (!result.is_none()) return result.release().ptr();
    }
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return PyErr_Format(PyExc_RuntimeError, "%s", error.what());
  }
  return kKind.through_python(module, arguments, keywords);
}

Kind kind_of(nb::handle type) {
  Kind kind{reinterpret_cast<PyTypeObject*>(type.inc_ref().ptr()), nullptr, {}};
  kind.through_python = kind.type->tp_call;
  std::ranges::transform(methods, kind.usual.begin(),
                         [&](PyObject* name) { return nb::getattr(type, name).release(); });
  return kind;
}

// `globals` are those of the module that defines torch.nn.Module.
void call_modules_directly(const nb::type_object& bag, const nb::type_object& embedding,
                           nb::dict globals) {
  methods = names_of("__call__", "_call_impl", "forward");
  overrides = names_of("_compiled_call_impl", "_call_impl", "forward");
  own_hooks =
      names_of("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks");
  global_hooks = names_of("_global_forward_hooks", "_global_forward_pre_hooks",
                          "_global_backward_hooks", "_global_backward_pre_hooks");
  keyword_names = names_of("offsets", "per_sample_weights");
  torch_globals = globals.release();
  bag_kind = kind_of(bag);
  embedding_kind = kind_of(embedding);
}

}  // namespace

void take_call_slot(nb::handle module) {
  const bool is_bag = Py_TYPE(module.ptr()) == bag_kind.type;
  const Kind& kind = is_bag ? bag_kind : embedding_kind;
  if (Py_TYPE(module.ptr()) == kind.type && kind.type->tp_call == kind.through_python &&
      has_usual_methods(kind)) {
    kind.type->tp_call = is_bag ? call<bag_kind> : call<embedding_kind>;
  }
}

void bind_module_call(nb::module_& module) {
  module.def("call_modules_directly", call_modules_directly);
}

}  // namespace kernstamp::python
