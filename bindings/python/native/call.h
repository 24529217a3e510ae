// Takes the arrays of one call. NumPy arrays and plain tensors that kernels can read stay in C++.
// Any other goes to the package's Place, which converts it or says what is wrong.
#pragma once

#include <initializer_list>
#include <list>
#include <memory_resource>
#include <optional>

#include "array.h"
#include "device.h"
#include "torch.h"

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

// Says whether it is of a type that may need no Python.
bool is_plain(nb::handle value);

// The leading argument of a call decides its device, its stream and its kind of result.
struct Lead {
  // A call `in_operator` is below torch's dispatcher, where subclasses, autograd and tracers have
  // had their turn.
  Lead(const char* name, nb::handle array, bool in_operator = false);
  // This is for a plain tensor whose device is known.
  struct OnDevice {
    int number;
  };
  Lead(const char* name, nb::handle tensor, OnDevice known, bool in_operator = false)
      : name(name),
        array(tensor),
        in_operator(in_operator),
        is_tensor(true),
        device(known.number) {}

  const char* name;
  nb::handle array;
  bool in_operator;
  bool is_tensor = false;  // It is one whose layout the extension can read.
  int device = kCpu;
};

class Call {
 public:
  // With no `place`, a Place is made only when one is needed. In an operator, `wait` is as
  // stream_for_module takes it.
  Call(const Lead& lead, nb::handle wait, nb::handle place = {});

  [[nodiscard]] int device() const { return lead_.device; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] detail::Place memory() const { return place_of(context_); }
  [[nodiscard]] bool has_place() const { return place_.is_valid(); }
  nb::handle place();
  // The place holds the leading argument, where the garbage collector cannot see it. After this,
  // the call only owns its arrays.
  void release_place() { place_.reset(); }
  // Returns null on the CPU. It must come after all the arrays, which decide whether it waits.
  Stream* stream();

  // These return null if the value needs Python.
  const Array* direct(nb::handle value);
  const Array* direct_output(nb::handle value);

  const Array& take(const char* name, nb::handle value, const ArraySpec& spec) {
    return take(name, value, spec, direct(value));
  }
  // This is for a caller that has tried `direct` already.
  const Array& take(const char* name, nb::handle value, const ArraySpec& spec, const Array* tried);
  // Notes tensors that were taken before the call, by name, in case they need gradients. A caller
  // may know that they `are_constant`, which means that none requires one.
  void follow(const nb::dict& tensors, bool are_constant);
  // Keeps an Array that Python has made until the call ends.
  const Array* keep(nb::handle array);
  [[nodiscard]] std::size_t kept_count() const { return kept_.size(); }

  // Returns host memory that lasts as long as the call.
  template <class T>
  T* scratch(std::size_t count) {
    return std::pmr::polymorphic_allocator<T>(&arena_).allocate(count);
  }

  struct Result {
    nb::object object;
    const Array* array;
  };
  // Only Python can make a result on a GPU for another library than torch.
  [[nodiscard]] bool can_make_results() const { return torch_ != nullptr || device() == kCpu; }
  // Makes a dense array, which goes to `wrap` once it is written.
  Result empty(std::span<const std::size_t> shape, Element element);
  Result empty(std::initializer_list<std::size_t> shape, Element element) {
    return empty(std::span(shape), element);
  }
  nb::object wrap(const Result& result);
  // Says whether some input so far needs a gradient.
  [[nodiscard]] bool joins_graph() const;

 private:
  [[nodiscard]] bool needs_gradient(nb::handle tensor) const;

  Lead lead_;
  nb::handle wait_;
  const Torch* torch_;  // It is null if all tensors must go to Python.
  nb::object place_;
  const Context& context_;
  nb::object stream_;
  // These lists keep their nodes in `storage_`, so a small call needs no heap.
  std::byte storage_[3072];
  std::pmr::monotonic_buffer_resource arena_{storage_, sizeof storage_};
  std::pmr::list<std::optional<Array>> exported_{&arena_};
  std::pmr::list<nb::object> kept_{&arena_};
};

}  // namespace kernstamp::python
