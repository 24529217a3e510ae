// Finds and words what made a kernel stop.
#pragma once

#include <cstddef>

#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/status.h"

namespace kernstamp::embedding_bag::detail {

// The first fault in a call on host memory.
Fault find_fault(const TableCall& call) noexcept;
// The same in the bags from `at` up to `end_bag`. Moves `at` past those that have none.
Fault find_fault(const Call& call, Cursor& at, std::int64_t end_bag,
                 const Mask& mask = {}) noexcept;

Status describe(const Fault& fault) noexcept;
Status describe_in_group(const Fault& fault, std::size_t feature) noexcept;

}  // namespace kernstamp::embedding_bag::detail
