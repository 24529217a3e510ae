// A pack describes each declared family with this plain data, which one general binding reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernstamp/cuda.h"
#include "kernstamp/plan.h"
#include "kernstamp/view.h"

namespace kernstamp::detail {

// codegen/declaration.py has the same limits.
inline constexpr std::size_t kMaxAxes = 8;
inline constexpr std::size_t kMaxDimensions = 8;  // of one operation, beside the axes
inline constexpr std::size_t kMaxArguments = 15;
inline constexpr std::size_t kMaxRank = 8;

struct ElementType {
  const char* dtype;  // NumPy's name
  char kind;          // NumPy's letter: f, c, i or u
  std::size_t bytes;
};

// A value of an axis with words is the word's index.
struct DeclaredAxis {
  const char* name;
  std::span<const char* const> words;
  bool has_default = false;
  std::uint64_t otherwise = 0;
};

// One length of a shape.
struct Length {
  enum class Kind : std::uint8_t { constant, axis, dimension };

  Kind kind;
  std::uint64_t value;  // It is the length itself, or an index.
};

// A scalar has one of these, by its element's kind.
struct ScalarValue {
  double real = 0;
  std::uint64_t bits = 0;
};

struct DeclaredArgument {
  enum class Role : std::uint8_t { in, out, in_out, scalar };

  const char* name;
  Role role;
  std::span<const ElementType> elements;  // There is one, or one for each word of `element_axis`.
  int element_axis = -1;
  std::span<const Length> shape = {};
  bool has_default = false;
  ScalarValue otherwise = {};
};

struct DeclaredOperation {
  const char* name;
  std::span<const DeclaredArgument> arguments;
  std::span<const char* const> dimensions;  // The first three are its batch, rows and length.
};

struct Signature {
  const char* family;
  std::span<const DeclaredAxis> axes;
  std::span<const DeclaredOperation> operations;
};

// An array is dense, and of its declared element.
struct GivenArgument {
  Extent array;
  ScalarValue scalar;

  template <class T>
  [[nodiscard]] View<T> view() const noexcept {
    return ViewAccess::make(static_cast<T*>(const_cast<void*>(array.data)), array.size,
                            array.place);
  }
};

using ErasedPlan = std::shared_ptr<const PlanBase>;

struct Declaration {
  Signature signature;
  // Kernels of packs with another digest may expect other arguments or other state.
  const char* digest;
  // `like` is null, or a plan of the same context and axes whose state is to be shared.
  Result<ErasedPlan> (*plan)(const PlanBase* like, const Context& context,
                             const std::uint64_t* axes, const Options& options);
  // The stream is null on the CPU.
  Status (*run)(const PlanBase& plan, std::size_t operation, const GivenArgument* arguments,
                const std::uint64_t* dimensions, const cuda::Stream* stream);
};

}  // namespace kernstamp::detail
