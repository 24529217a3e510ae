// A module's look-up on a GPU must raise for bad data, but need not wait at once. Within a model's
// forward pass it is only queued, and the pass waits for all its look-ups when it ends.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

// Chooses the Stream for a module's call. `queued` is the one that does not wait. `wait` is False,
// or True to wait at once, or else the owner that a pass gives back with this call's fault.
nanobind::object stream_for_module(nanobind::object queued, nanobind::handle wait);

}  // namespace kernstamp::python
