#pragma once

#include "kernstamp/detail/lwe/call.h"
#include "kernstamp/status.h"

namespace kernstamp::lwe::detail {

// Returns the fault at the lowest position, for indices in host memory. It does not use the heap.
Fault find_index_fault(const Call& call) noexcept;

Status describe(const Fault& fault);

}  // namespace kernstamp::lwe::detail
