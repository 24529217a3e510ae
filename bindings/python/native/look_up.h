// Looks up in one table, with torch's tensors and torch's arguments, and runs no Python.
#pragma once

#include "call.h"

namespace kernstamp::python {

// These have the meaning of torch's arguments. 2-D indices have no offsets.
struct LookUp {
  nb::handle table, format, mode, padding;
  nb::handle indices, offsets = Py_None, weights = Py_None;
  bool include_last_offset = false;
  Element output = Element::f32;
  nb::handle wait = Py_False;  // as stream_for_module takes it
};

// `lead` is the table, in an operator. This returns None if the indices, offsets or weights are out
// of the ordinary. The package then converts them, or says what is wrong.
nb::object look_up(const Torch& torch, const Lead& lead, const LookUp& given);

}  // namespace kernstamp::python
