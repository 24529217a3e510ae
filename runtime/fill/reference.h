#pragma once

#include "kernstamp/detail/registry.h"

namespace kernstamp::fill::detail {

// The pack's one kernel serves every width on any CPU.
extern const kernstamp::detail::Reference kReference;

}  // namespace kernstamp::fill::detail
