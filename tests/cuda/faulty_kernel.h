#pragma once

#include <cstdint>

#include "kernstamp/detail/fault.h"

namespace kernstamp::detail {

// Thousands of threads each report a fault; that of the lowest rank carries `number`. Returns a
// cudaError_t.
int launch_faulty_kernel(std::int64_t number, const Launch& launch);

}  // namespace kernstamp::detail
