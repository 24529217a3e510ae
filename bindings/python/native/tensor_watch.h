// Notices when torch moves, resizes, replaces or retypes a tensor that a plan reads.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

#include "tensor_snapshot.h"

namespace kernstamp::python {

namespace nb = nanobind;

// Returns bytes that are equal for tensors of the same addresses, devices, dtypes, shapes, strides,
// signs and sizes of storage, or None if torch cannot describe them all. A caller that asks about
// the same tensors each time passes their `storages`, which is quicker.
nb::object layouts(const nb::tuple& tensors, const nb::tuple& storages);

// It holds no tensor, since the garbage collector could not see that. So each question brings the
// same tuple again, in which no tensor comes twice. The GIL guards it.
class TensorWatch {
 public:
  enum class Finding : std::uint8_t {
    changed,
    same,
    same_and_plain,
    same_and_constant,  // They are plain, and none of them requires a gradient.
  };

  explicit TensorWatch(const nb::tuple& tensors);

  Finding check(const nb::tuple& tensors);

 private:
  [[nodiscard]] nb::object layouts_of(const nb::tuple& tensors) const;

  nb::tuple storages_;
  nb::object planned_for_;
  std::optional<TensorSnapshot> snapshot_;  // It also fails for some harmless changes.
};

}  // namespace kernstamp::python
