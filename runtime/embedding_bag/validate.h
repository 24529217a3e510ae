// Checks of the arguments before a kernel runs, and the wording of what a kernel finds.
#pragma once

#include "kernstamp/detail/embedding_bag/call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

// Fills `call` if the arguments fit the problem and one another. Reads none of their memory.
Status make_call(const Problem& problem, const Args& args, kernstamp::detail::Place place,
                 Call& call) noexcept;

// The first fault in a call on host memory.
Fault find_fault(const Call& call) noexcept;

Status describe(const Fault& fault) noexcept;

}  // namespace kernstamp::embedding_bag::detail
