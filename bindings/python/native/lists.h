// Reads lists and tuples of numbers, and of bags, several times as fast as NumPy does.
#pragma once

#include "call.h"
#include "ragged.h"

namespace kernstamp::python {

// These become int64, float32 and uint8. Weights that may need scaling stay float64.
enum class Content : std::uint8_t { integers, weights, mask };

inline bool is_list(nb::handle value) {
  return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr());
}

// These take only what `is_list`.

// The first item decides. An empty list holds no bags, rather than no numbers.
bool holds_bags(nb::handle list);
nb::object read_list(Call& call, const char* name, nb::handle list, Content content);
Ragged read_lists(Call& call, const char* name, nb::handle lists, Content content);

}  // namespace kernstamp::python
