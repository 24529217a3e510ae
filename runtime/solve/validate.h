// Checks problems and arguments, and turns an operation into a kernel's Call.
#pragma once

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/detail/solve/types.h"
#include "kernstamp/solve.h"

namespace kernstamp::solve::detail {

Status check_problem(const Problem& problem) noexcept;
Status check_threads(int threads) noexcept;

// A caller who checks `info` gets this.
inline Status failed_system() noexcept {
  return {Code::invalid_argument, "a system failed, and `info` says which"};
}

// The batch may be 0.
Status make_call(const Problem& problem, const Operation& operation, kernstamp::detail::Place place,
                 Call& call) noexcept;

}  // namespace kernstamp::solve::detail
