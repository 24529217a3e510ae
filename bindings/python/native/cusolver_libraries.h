// Finds NVIDIA's libraries for the cuSOLVER plugin, which names none of them itself.
#pragma once

namespace kernstamp::python {

// Loads cuSOLVER and what it needs, for good, or throws. This needs the GIL.
void load_cusolver_libraries();

}  // namespace kernstamp::python
