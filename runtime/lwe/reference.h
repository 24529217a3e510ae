#pragma once

#include "kernstamp/detail/descriptor.h"

namespace kernstamp::lwe::detail {

// The pack's one kernel serves every problem on any CPU.
extern const kernstamp::detail::Pack kReference;

}  // namespace kernstamp::lwe::detail
