// torch's Module.__call__ runs three frames of Python, which take half as long as a small look-up.
// Where they would do no more than call our forward, the class's call slot does that with none.
// The class keeps torch's __call__, for subclasses, compilers and tracers.
#pragma once

#include <nanobind/nanobind.h>

namespace kernstamp::python {

// Python restores the usual slot whenever a tracer replaces Module.__call__, even for a while. So
// each forward calls this, which takes the slot again if that is safe.
void take_call_slot(nanobind::handle module);

}  // namespace kernstamp::python
