#pragma once

#include "kernstamp/detail/registry.h"

namespace kernstamp::lwe::detail {

// The pack's one kernel serves every problem on any CPU.
extern const kernstamp::detail::Reference kReference;

}  // namespace kernstamp::lwe::detail
