// Someone else's array, from the buffer protocol or from DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "dlpack.h"
#include "kernstamp/view.h"

namespace kernstamp::python {

namespace nb = nanobind;

// Those that kernels read. `bits16` is either 16-bit integer, which may hold f16 or bf16.
enum class Element : std::uint8_t { other, f32, f16, bf16, bits16, u8, i32, i64 };

class Array {
 public:
  // An object with the buffer protocol. `dtype` is NumPy's name for its elements; if that is empty
  // they are as the buffer says.
  Array(nb::handle source, std::string dtype);
  // A DLPack capsule, which this consumes.
  explicit Array(nb::handle capsule);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Element element() const { return element_; }
  [[nodiscard]] const std::string& dtype() const { return dtype_; }
  [[nodiscard]] std::size_t item_bytes() const { return item_bytes_; }
  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] bool is_copy() const { return imported_.is_copy; }
  [[nodiscard]] std::size_t ndim() const { return ndim_; }
  [[nodiscard]] std::size_t shape(std::size_t axis) const;
  [[nodiscard]] std::int64_t stride_bytes(std::size_t axis) const;
  [[nodiscard]] std::size_t size() const;
  // The address after its last byte. It has at least one element.
  [[nodiscard]] std::uintptr_t end() const;

  // In C order with no gaps, and aligned.
  [[nodiscard]] bool dense() const;
  // A matrix whose rows have no gaps within them, and rise through memory without overlapping.
  [[nodiscard]] bool has_rows() const;
  [[nodiscard]] bool has_aligned_rows() const;

  template <class T>
  [[nodiscard]] View<T> view(detail::Place place) const {
    return detail::ViewAccess::make(static_cast<T*>(data_), size() * item_bytes_ / sizeof(T),
                                    place);
  }

 private:
  Py_buffer buffer_{};
  Imported imported_;
  void* data_ = nullptr;
  std::string dtype_;
  Element element_ = Element::other;
  std::size_t item_bytes_ = 0;
  std::size_t ndim_ = 0;
  bool writable_ = false;
};

// An argument that is None, an Array, or a NumPy array. Anything else is neither given nor usable.
class Argument {
 public:
  explicit Argument(nb::handle value);

  [[nodiscard]] bool is_none() const { return none_; }
  explicit operator bool() const { return array_ != nullptr; }
  const Array* operator->() const { return array_; }
  const Array& operator*() const { return *array_; }

 private:
  std::optional<Array> own_;
  const Array* array_ = nullptr;
  bool none_;
};

// A new NumPy matrix of float32.
nb::object new_matrix(std::size_t rows, std::size_t columns);
// A new NumPy vector of int64.
nb::object new_integers(std::size_t count);

void bind_arrays(nb::module_& module);

}  // namespace kernstamp::python
