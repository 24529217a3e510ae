// Reads the axes and scalars of a call through the general binding, and plans its problem.
#pragma once

#include <cfloat>
#include <cmath>
#include <optional>

#include "device.h"
#include "family.h"
#include "settings.h"

namespace kernstamp::python {

// The value of an axis or a dimension.
struct Variable {
  const char* name = nullptr;
  std::optional<std::uint64_t> value = {};
  const char* source = nullptr;  // This names the array that decided it, if one did.
};

inline std::uint64_t whole_number(const char* name, nb::handle given,
                                  std::uint64_t most = UINT64_MAX) {
  std::uint64_t value = 0;
  if (!PyBool_Check(given.ptr()) && nb::try_cast(given, value, false) && value <= most)
    return value;
  return nb::cast<std::uint64_t>(imported("kernstamp._errors", "integer")(name, given, 0, most));
}

inline std::uint64_t axis_value(const detail::DeclaredAxis& axis, nb::handle given) {
  if (axis.words.empty()) return whole_number(axis.name, given);
  std::string_view word;
  if (nb::try_cast(given, word)) {
    const auto found = std::ranges::find(axis.words, word);
    if (found != axis.words.end()) return found - axis.words.begin();
  }
  const nb::object all = nb::cast(std::vector(axis.words.begin(), axis.words.end()));
  return nb::cast<std::uint64_t>(
      all.attr("index")(imported("kernstamp._errors", "one_of")(axis.name, given, all)));
}

inline detail::ScalarValue scalar_value(const detail::DeclaredArgument& scalar, nb::handle given) {
  if (!given.is_valid() && !scalar.has_default) refuse("{}: it must be given", scalar.name);
  if (!given.is_valid()) return scalar.otherwise;
  const auto& [dtype, kind, bytes] = scalar.elements[0];
  if (kind == 'f') {
    double value = 0;
    if (nb::try_cast(given, value) &&
        (bytes == 8 || !std::isfinite(value) || std::abs(value) <= FLT_MAX)) {
      return {.real = value};
    }
    refuse("{}: {} is not one {}", scalar.name, imported("kernstamp._errors", "shown")(given),
           dtype);
  }
  const std::uint64_t most = UINT64_MAX >> (64 - 8 * bytes);
  if (kind == 'u') return {.bits = whole_number(scalar.name, given, most)};
  const auto half = static_cast<std::int64_t>(most / 2);
  return {.bits = static_cast<std::uint64_t>(integer(scalar.name, given, -half - 1, half))};
}

// The problem of one call, as its keywords and then its arrays decide it.
class Problem {
 public:
  explicit Problem(const Family& family) : family_(family), declared_(family.signature().axes) {
    family.require_current();
    for (std::size_t i = 0; i < declared_.size(); ++i) axes[i].name = declared_[i].name;
  }

  // Returns false unless the keyword is an axis or `kernel`.
  bool take(std::string_view keyword, nb::handle value) {
    if (keyword == "kernel") return kernel_ = kernel_name(value), true;
    for (std::size_t i = 0; i < declared_.size(); ++i) {
      if (keyword == declared_[i].name)
        return axes[i].value = axis_value(declared_[i], value), true;
    }
    return false;
  }

  [[nodiscard]] bool is_whole() const {
    for (std::size_t i = 0; i < declared_.size(); ++i) {
      if (!axes[i].value && !declared_[i].has_default) return false;
    }
    return true;
  }

  detail::ErasedPlan plan(const Context& context, const Sizes& sizes) {
    AxisValues values = {};
    for (std::size_t i = 0; i < declared_.size(); ++i) {
      if (!axes[i].value && !declared_[i].has_default) {
        refuse("{0}: no array implies it, so give {0}=", axes[i].name);
      }
      axes[i].value = values[i] = axes[i].value.value_or(declared_[i].otherwise);
    }
    return cached<detail::ErasedPlan>(
        std::tuple(place_of(context), &family_, values, kernel_), sizes, [&](const Sizes& typical) {
          return family_.plan(context, values, {.kernel = kernel_, .typical = typical});
        });
  }

  std::array<Variable, detail::kMaxAxes> axes;

 private:
  const Family& family_;
  std::span<const detail::DeclaredAxis> declared_;
  std::string kernel_;
};

}  // namespace kernstamp::python
