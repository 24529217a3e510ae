#pragma once

#include "kernstamp/detail/descriptor.h"

namespace kernstamp::fill::detail {

// Holds one kernel, which serves every width on any CPU.
extern const kernstamp::detail::Pack kReference;

}  // namespace kernstamp::fill::detail
