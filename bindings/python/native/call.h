// Takes the arrays of one call. NumPy arrays and plain tensors that kernels can read stay in C++.
// Any other goes to the package's Place, which converts it or says what is wrong.
#pragma once

#include <list>
#include <memory_resource>
#include <optional>

#include "array.h"
#include "device.h"

namespace kernstamp::python {

// Kernels read a dense array of either element as it is. `name` is that of the package's ArraySpec,
// which says what else may be converted.
struct ArraySpec {
  const char* name;
  Element element, other;
  std::size_t ndim;
};

inline constexpr ArraySpec kIndices = {"INDICES", Element::i64, Element::i32, 1};
inline constexpr ArraySpec kMap = {"MAP", Element::i32, Element::i32, 1};
inline constexpr ArraySpec kVector = {"VECTOR", Element::f32, Element::f32, 1};
inline constexpr ArraySpec kMatrix = {"MATRIX", Element::f32, Element::f32, 2};

// Exports a tensor that is on `device` and needs nothing of Python. `rules` is an ExportRules.
bool export_direct(const nb::tuple& rules, nb::handle tensor, int device,
                   std::optional<Array>& array);

class Call {
 public:
  // `place` is a Place. If the leading argument is a NumPy array, it may be that argument's name,
  // and a Place is then made only when one is needed.
  explicit Call(nb::handle place);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] detail::Place memory() const { return place_of(context_); }
  [[nodiscard]] bool has_place() const { return !nb::isinstance<nb::str>(place_); }
  nb::handle place();
  // The place holds the leading argument, where the garbage collector cannot see it.
  void release_place() { place_.reset(); }
  // Returns null on the CPU. It must come after all the arrays, which decide whether it waits.
  Stream* stream();

  // These return null if the value needs Python.
  const Array* direct(nb::handle value);
  const Array* direct_output(nb::handle value);

  const Array& take(const char* name, nb::handle value, const ArraySpec& spec);
  // Keeps an Array that Python has made until the call ends.
  const Array* keep(nb::handle array);
  [[nodiscard]] std::size_t kept_count() const { return kept_.size(); }

 private:
  nb::object place_;
  int device_;
  const Context& context_;
  nb::object rules_;
  nb::object stream_;
  // These lists keep their nodes in `storage_`, so a call needs no heap.
  std::byte storage_[2048];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof storage_};
  std::pmr::list<std::optional<Array>> exported_{&arena_};
  std::pmr::list<nb::object> kept_{&arena_};
};

}  // namespace kernstamp::python
