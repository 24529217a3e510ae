// Shows another library's array, through the buffer protocol or DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "kernstamp/view.h"

namespace kernstamp::python {

namespace nb = nanobind;

// Kernels read these elements. `bits16` is either 16-bit integer, which may hold f16 or bf16.
enum class Element : std::uint8_t {
  other,
  f32,
  f16,
  bf16,
  bits16,
  i8,
  u8,
  i32,
  u32,
  i64,
  u64,
  f64,
  c64,
  c128,
  boolean
};
inline constexpr std::size_t kElements = static_cast<std::size_t>(Element::boolean) + 1;

// These go by NumPy's names.
Element element_named(std::string_view dtype);
const char* name_of(Element element);

class Array {
 public:
  // `source` has the buffer protocol. `dtype` is NumPy's name for its elements; if that is empty
  // they are as the buffer says.
  Array(nb::handle source, std::string_view dtype);
  // Consumes a DLPack capsule.
  explicit Array(nb::handle capsule);
  // Copies a layout that owns nothing, and of which `can_copy` is true.
  explicit Array(const nb::dlpack::dltensor& layout);
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array();

  static constexpr int kMostCopiedAxes = 4;
  static bool can_copy(const nb::dlpack::dltensor& layout) {
    return layout.ndim <= kMostCopiedAxes;
  }

  // Keeps `owner` alive too, for a producer whose export does not hold the memory.
  void hold(nb::object owner) { owner_ = std::move(owner); }

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] Element element() const { return element_; }
  [[nodiscard]] std::string_view dtype() const {
    return dtype_.empty() ? name_of(element_) : std::string_view(dtype_);
  }
  [[nodiscard]] std::size_t item_bytes() const { return item_bytes_; }
  [[nodiscard]] bool writable() const { return writable_; }
  [[nodiscard]] bool is_copy() const { return is_copy_; }
  [[nodiscard]] std::size_t ndim() const { return ndim_; }
  [[nodiscard]] std::size_t shape(std::size_t axis) const {
    return static_cast<std::size_t>(shape_ != nullptr ? shape_[axis] : buffer_.shape[axis]);
  }
  [[nodiscard]] std::int64_t stride_bytes(std::size_t axis) const;
  [[nodiscard]] std::size_t size() const { return size_; }
  // Returns the address after its last byte. It must not be empty.
  [[nodiscard]] std::uintptr_t end() const;

  // A dense array is aligned, and in C order with no gaps.
  [[nodiscard]] bool dense() const;
  [[nodiscard]] bool is_dense(Element element, std::size_t ndim) const {
    return element_ == element && ndim_ == ndim && dense();
  }
  // It is a matrix whose rows have no gaps within them, and rise through memory without
  // overlapping.
  [[nodiscard]] bool has_rows() const;
  [[nodiscard]] bool has_aligned_rows() const;

  template <class T>
  [[nodiscard]] View<T> view(detail::Place place = detail::kHost) const {
    return detail::ViewAccess::make(static_cast<T*>(data_), size() * item_bytes_ / sizeof(T),
                                    place);
  }

  // The elements are i32 or i64.
  [[nodiscard]] IndexView index_view(detail::Place place) const {
    if (item_bytes_ == 4) return view<const std::int32_t>(place);
    return view<const std::int64_t>(place);
  }

  // Returns a view from the first row to the end of the last, and the rows' stride in bytes.
  template <class T>
  [[nodiscard]] std::pair<View<T>, std::size_t> rows_view(detail::Place place) const {
    const std::size_t row = shape(1) * item_bytes_;
    const std::size_t stride = shape(0) > 1 ? static_cast<std::size_t>(stride_bytes(0)) : row;
    const std::size_t bytes = shape(0) == 0 ? 0 : (shape(0) - 1) * stride + row;
    return {detail::ViewAccess::make(static_cast<T*>(data_), bytes / sizeof(T), place), stride};
  }

 private:
  void read(const nb::dlpack::dltensor& layout);

  Py_buffer buffer_{};
  // These are null for a buffer. DLPack's strides count elements, and are null for C order.
  const std::int64_t* shape_ = nullptr;
  const std::int64_t* strides_ = nullptr;
  std::int64_t copied_[2][kMostCopiedAxes];
  // Destroying it tells the producer, and needs the GIL.
  std::shared_ptr<const nb::dlpack::dltensor> tensor_;
  nb::object owner_;
  void* data_ = nullptr;
  std::string dtype_;
  Element element_ = Element::other;
  std::size_t item_bytes_ = 0;
  std::size_t ndim_ = 0;
  std::size_t size_ = 0;
  bool writable_ = false;
  bool is_copy_ = false;  // A copy shows no later change, and its owner sees no write.
};

// Only ndarray and memmap count, since another subclass may give its bytes another meaning.
bool is_numpy(nb::handle value);

// Shows a value that `is_numpy` in `array`. Returns null if only Python can tell its dtype.
const Array* show_numpy(nb::handle value, std::optional<Array>& array);

nb::tuple tuple_of(std::span<const std::size_t> numbers);

// Makes a NumPy array. NumPy has no bf16, so it holds those bits in uint16.
nb::object new_array(const nb::tuple& shape, Element element);

}  // namespace kernstamp::python
