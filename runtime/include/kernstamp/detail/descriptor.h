// The plain data that a generated pack exports. It has no function, since kernels include it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/targets.h"

namespace kernstamp::detail {

// Defined beside each kernel, in the kernel's own source file.
struct KernelCode {
  const void* entry;  // the family's table of functions
  // CUDA only. `load` brings the code onto the current device and returns a cudaError_t.
  int (*load)() = nullptr;
  const char* architectures = nullptr;  // as nvcc lists them: "800,900"
};

struct AxisValue {
  const char* axis;
  const char* value;               // "any" matches every problem
  const char* spelling = nullptr;  // as TOML, where a manifest needs more than the value's name
};

// Where a manifest wants a kernel, among others that fit the problem as well. 0 is any size.
struct Placement {
  const char* device;  // the processor's model; empty for every one
  std::uint64_t batch, rows, length;
};

struct Kernel {
  const char* name;
  Target target;
  const AxisValue* axes;
  std::size_t axis_count;
  const KernelCode* code;
  Features features = 0;                  // beyond those of its target
  const Placement* placements = nullptr;  // none: every device and size
  std::size_t placement_count = 0;
  // On these processors its target was measured as faster than wider ones. The list ends with null.
  const char* const* beats_wider_on = nullptr;
  bool is_fallback = false;  // No entry names it, so it is not the user's own choice.
};

// A manifest has declared this table format.
struct DeclaredFormat {
  const char* name;
  const char* declaration;  // as TOML, with one spelling for each record
  const void* record;       // Only embedding bags read it.
};

// Raised when the layout of Pack changes. Its source_digest shows every other change.
inline constexpr std::uint32_t kPackVersion = 3;

// The kernels of one family from one manifest.
struct Pack {
  std::uint32_t version;  // first, so that any runtime can read it
  const char* name;
  const char* family;
  const Kernel* kernels;
  std::size_t kernel_count;
  // Identifies the sources of the kernstamp that generated the pack. It is null in kernstamp's own
  // packs, which are built with the runtime.
  const char* source_digest = nullptr;
  const DeclaredFormat* formats = nullptr;
  std::size_t format_count = 0;
};

}  // namespace kernstamp::detail
