#pragma once

#include "kernstamp/detail/descriptor.h"

namespace kernstamp::lwe::detail {

// Holds one kernel, which serves every problem on any CPU.
extern const kernstamp::detail::Pack kReference;

}  // namespace kernstamp::lwe::detail
