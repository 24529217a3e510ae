// Calls another extension's functions and attributes. At these sizes, finding one by name takes
// as long as running it.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

namespace nb = nanobind;

// Takes the result of a function of Python's C API.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Holds a function that takes no arguments.
class Function {
 public:
  explicit Function(nb::object function) : function_(std::move(function)) {
    PyObject* own = function_.ptr();
    if (PyCFunction_Check(own) && PyCFunction_GET_FLAGS(own) == METH_NOARGS) {
      body_ = PyCFunction_GET_FUNCTION(own);
    }
  }

  nb::object operator()() const {
    PyObject* own = function_.ptr();
    return checked(body_ != nullptr ? body_(PyCFunction_GET_SELF(own), nullptr)
                                    : PyObject_CallNoArgs(own));
  }

  [[nodiscard]] bool says_yes() const {
    const nb::object answer = (*this)();
    return answer.ptr() != Py_False && PyObject_IsTrue(answer.ptr()) == 1;
  }

 private:
  nb::object function_;
  PyCFunction body_ = nullptr;
};

// Holds a class's method that takes no arguments.
class Method {
 public:
  Method(nb::handle kind, const char* name) : method_(kind.attr(name)) {
    if (!Py_IS_TYPE(method_.ptr(), &PyMethodDescr_Type)) return;
    const PyMethodDef& own = *reinterpret_cast<PyMethodDescrObject*>(method_.ptr())->d_method;
    if (own.ml_flags == METH_NOARGS) body_ = own.ml_meth;
  }

  nb::object operator()(nb::handle self) const {
    if (body_ == nullptr || PyObject_TypeCheck(self.ptr(), PyDescr_TYPE(method_.ptr())) == 0) {
      return method_(self);
    }
    return checked(body_(self.ptr(), nullptr));
  }

 private:
  nb::object method_;
  PyCFunction body_ = nullptr;
};

// Holds a class's computed attribute.
class Property {
 public:
  Property(nb::handle kind, const char* name) : property_(kind.attr(name)) {
    if (Py_TYPE(property_.ptr())->tp_descr_get == nullptr)
      nb::raise_type_error("%s is no property", name);
  }

  nb::object operator()(nb::handle self) const {
    return checked(Py_TYPE(property_.ptr())->tp_descr_get(property_.ptr(), self.ptr(), nullptr));
  }

 private:
  nb::object property_;
};

}  // namespace kernstamp::python
