// Reads the arguments that are not arrays. For a value that these cannot read, the package's own
// checks convert it or say what is wrong.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "kernstamp/status.h"

namespace kernstamp::python {

namespace nb = nanobind;

inline nb::object imported(const char* module, const char* name) {
  return nb::module_::import_(module).attr(name);
}

template <std::size_t kSize>
std::array<nb::handle, kSize> unpack(const nb::tuple& tuple) {
  if (tuple.size() != kSize) throw nb::value_error("the tuple has the wrong length");
  std::array<nb::handle, kSize> items;
  std::copy_n(tuple.begin(), kSize, items.begin());
  return items;
}

// Sets kernstamp.Error as Python's exception. `keyword` is the caller's name for the argument.
inline void set_error(const Status& status, std::string_view keyword) {
  if (PyErr_Occurred() != nullptr) return;  // from a signal's handler, which stopped the call
  const nb::object raised = imported("kernstamp._errors", "Error")(
      status.message(keyword), to_string(status.code()), status.numbers());
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

// Returns Python's keyword for an argument of the runtime.
inline std::string_view keyword_of(std::string_view argument) {
  constexpr std::pair<std::string_view, std::string_view> kKeywords[] = {
      {"padding_index", "padding_idx"},
      {"out16", "out"},
      {"pruning.map", "pruning_map"},
      {"threads.count", "threads"},
      {"dim", "table"},
      {"rows", "table"},
      {"list", "compact"}};
  for (const auto& [field, keyword] : kKeywords) {
    if (field == argument) return keyword;
  }
  return argument;
}

inline void set_error(const Status& status) { set_error(status, keyword_of(status.argument())); }

// Raises kernstamp.Error. The pattern is one for Python's str.format.
template <class... Values>
[[noreturn]] void refuse(const char* pattern, const Values&... values) {
  throw Error(
      Status::with_text(Code::invalid_argument, nb::str(pattern).format(values...).c_str()));
}

inline std::int64_t integer(const char* name, nb::handle given, std::int64_t least = INT64_MIN,
                            std::int64_t most = INT64_MAX) {
  std::int64_t value = 0;
  if (nb::try_cast(given, value, false) && value >= least && value <= most) return value;
  return nb::cast<std::int64_t>(imported("kernstamp._errors", "integer")(name, given, least, most));
}

inline bool flag(const char* name, nb::handle given) {
  if (PyBool_Check(given.ptr())) return given.ptr() == Py_True;
  return nb::cast<bool>(imported("kernstamp._errors", "flag")(name, given));
}

// None becomes the empty name.
inline std::string kernel_name(nb::handle given) {
  std::string_view name;
  if (given.is_none() || nb::try_cast(given, name)) return std::string(name);
  refuse("kernel: it is {}, but must be a kernel's name",
         imported("kernstamp._errors", "shown")(given));
}

// Lists the names that to_string gives, which is "unknown" past the last enumerator.
template <class Enum>
nb::tuple names() {
  nb::list all;
  for (std::uint8_t number = 0;; ++number) {
    const std::string_view name = to_string(static_cast<Enum>(number));
    if (name == "unknown") return nb::tuple(all);
    all.append(name);
  }
}

template <class Enum>
Enum enumerator(const char* name, nb::handle given) {
  std::string_view word;
  const bool is_text = nb::try_cast(given, word);
  for (std::uint8_t number = 0; is_text; ++number) {
    const std::string_view known = to_string(static_cast<Enum>(number));
    if (known == "unknown") break;
    if (known == word) return static_cast<Enum>(number);
  }
  const nb::tuple all = names<Enum>();
  const nb::object checked = imported("kernstamp._errors", "one_of")(name, given, all);
  return static_cast<Enum>(nb::cast<std::uint8_t>(all.attr("index")(checked)));
}

}  // namespace kernstamp::python
