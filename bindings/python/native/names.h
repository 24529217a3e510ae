// Enumerators by the names that their to_string gives, which is "unknown" past the last.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <cstdint>
#include <optional>
#include <string_view>

namespace kernstamp::python {

// Calls `visit(name)` on each enumerator until it returns true, and returns that one.
template <class Enum, class Visit>
std::optional<Enum> find_in(const Visit& visit) {
  for (std::uint8_t number = 0;; ++number) {
    const std::string_view name = to_string(static_cast<Enum>(number));
    if (name == "unknown") return std::nullopt;
    if (visit(name)) return static_cast<Enum>(number);
  }
}

template <class Enum>
std::optional<Enum> parse(nanobind::handle given) {
  std::string_view text;
  if (!nanobind::try_cast(given, text)) return std::nullopt;
  return find_in<Enum>([text](std::string_view name) { return name == text; });
}

// For names that Python has checked.
template <class Enum>
Enum named(nanobind::handle given) {
  const std::optional<Enum> value = parse<Enum>(given);
  if (!value) throw nanobind::value_error("unknown name");
  return *value;
}

template <class Enum>
nanobind::tuple names() {
  nanobind::list all;
  find_in<Enum>([&all](std::string_view name) { return all.append(name), false; });
  return nanobind::tuple(all);
}

}  // namespace kernstamp::python
