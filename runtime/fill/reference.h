#pragma once

#include "kernstamp/detail/descriptor.h"

namespace kernstamp::fill::detail {

// The pack's one kernel serves every width on any CPU.
extern const kernstamp::detail::Pack kReference;

}  // namespace kernstamp::fill::detail
