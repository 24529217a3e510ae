#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/detail/registry.h"

namespace kernstamp::embedding_bag::detail {

// Holds one kernel, which serves every problem on any CPU.
extern const CpuEntry kReferenceEntry;
extern const kernstamp::detail::Reference kReference;

}  // namespace kernstamp::embedding_bag::detail
