// Shares a batch among the CPU's threads, in slices that take some hundredths of a second.
#pragma once

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/solve.h"

namespace kernstamp::solve::detail {

// With no `entry`, the reference runs. This listens for an interrupt between slices.
Status run_in_slices(const Problem& problem, const CpuEntry* entry, const Call& call,
                     int threads) noexcept;

}  // namespace kernstamp::solve::detail
