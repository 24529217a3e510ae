#pragma once

#include "kernstamp/detail/registry.h"

namespace kernstamp::embedding_bag::detail {

// Holds one kernel, which serves every problem on any CPU.
extern const kernstamp::detail::Reference kReference;

}  // namespace kernstamp::embedding_bag::detail
