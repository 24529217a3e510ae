// Keeps the CUDA streams that calls have borrowed, and those whose work no one has waited for.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace kernstamp::python {

inline constexpr std::uintptr_t kLegacyStream = 1;  // Libraries call it 0.
inline constexpr std::uintptr_t kPerThreadStream = 2;

// Returns a Stream. Calls that wait have their own, so they never report another call's fault.
nanobind::object borrow_stream(int device, std::uintptr_t handle, nanobind::handle owner,
                               bool waits);

// Returns the Stream of the open forward pass that has this number.
nanobind::object borrow_deferring_stream(int device, std::uintptr_t handle, int pass);

// Leaves a Stream's faults for kernstamp.synchronize().
void check_later(nanobind::handle stream);

}  // namespace kernstamp::python
