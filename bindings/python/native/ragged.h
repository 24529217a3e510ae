// Bags that came as lists or from Arrow end up in this form, as NumPy arrays.
#pragma once

#include <algorithm>
#include <vector>

#include "array.h"
#include "settings.h"

namespace kernstamp::python {

struct Ragged {
  nb::object values;
  nb::object offsets;  // They hold int64, and rise from 0 to the number of values.
};

// Copies the values into a NumPy vector, converting each to `To`.
template <class To, class From>
nb::object vector_of(const std::vector<From>& values, Element element) {
  nb::object made = new_array(nb::make_tuple(values.size()), element);
  const Array shown(made, name_of(element));
  std::ranges::transform(values, static_cast<To*>(shown.data()),
                         [](From value) { return static_cast<To>(value); });
  return made;
}

// Raises kernstamp.Error with these numbers, whose names and values begin the message.
[[noreturn]] inline void refuse_at(
    const char* name, std::initializer_list<std::pair<const char*, std::int64_t>> place,
    const nb::str& why) {
  nb::list numbers, words;
  for (const auto& [word, number] : place) {
    numbers.append(nb::make_tuple(word, number));
    words.append(nb::str("{} {}").format(word, number));
  }
  const nb::str text = nb::str("{}: {}: {}").format(name, nb::str(", ").attr("join")(words), why);
  const nb::object raised =
      imported("kernstamp._errors", "Error")(text, "invalid_argument", numbers);
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
  throw nb::python_error();
}

}  // namespace kernstamp::python
