// Notices when torch moves, resizes, replaces or retypes a tensor that a plan reads.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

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
    // They are also plain tensors, and none of them requires a gradient.
    same_and_constant,
  };

  explicit TensorWatch(const nb::tuple& tensors);

  Finding check(const nb::tuple& tensors);

 private:
  // torch.compile's guard checks all the tensors in one call, in half the time that it takes to ask
  // about each. It also fails for harmless changes, such as entering inference mode.
  struct Guard {
    nb::object check;
    std::vector<void*> addresses;
    std::vector<std::pair<nb::handle, std::size_t>> storage_sizes;
    bool is_constant = true;

    [[nodiscard]] bool passes(const nb::tuple& tensors) const;
  };

  [[nodiscard]] nb::object layouts_of(const nb::tuple& tensors) const;
  [[nodiscard]] std::optional<Guard> guard_for(const nb::tuple& tensors) const;

  nb::tuple storages_;
  nb::object planned_for_;
  std::optional<Guard> guard_;
  std::size_t misses_ = 0;  // It counts the latest checks in a row that the guard did not settle.
};

}  // namespace kernstamp::python
