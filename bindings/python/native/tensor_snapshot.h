// Asking torch about 26 tables takes longer than launching their kernel. But a tensor whose records
// in torch are the same byte for byte has not changed, and comparing those takes no call.
//
// Nothing here knows what the bytes mean. _arrays/snapshots.py checks, on the torch that is
// running, that each kind of change does show in them.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace kernstamp::python {

namespace nb = nanobind;

class TensorSnapshot {
 public:
  // The tensors must be plain, and must be alive whenever `holds` is called. Returns nothing if
  // this torch's records cannot be trusted to show a change.
  static std::optional<TensorSnapshot> of(const nb::tuple& tensors);

  // Returns the bytes that a snapshot of this tensor would hold, for the package's check.
  static nb::bytes bytes_of(nb::handle tensor);

  [[nodiscard]] bool holds() const;
  // Says whether none of the tensors can require a gradient, for as long as it holds.
  [[nodiscard]] bool is_constant() const { return is_constant_; }

 private:
  struct Region {
    const char* first;
    std::size_t size;
  };

  bool add(nb::handle tensor);
  void add(const void* first, std::size_t size);
  void add_record(nb::handle owner);

  // A region is alive if those before it are unchanged.
  std::vector<Region> regions_;
  std::string bytes_;
  std::vector<nb::object> storages_;
  bool is_constant_ = true;
};

}  // namespace kernstamp::python
