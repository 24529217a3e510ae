// Shares a call among the CPU's threads, and cuts it into slices between which it may be stopped.
#pragma once

#include "kernstamp/detail/lwe/call.h"
#include "kernstamp/status.h"

namespace kernstamp::lwe::detail {

// A task takes one group of the ciphertexts, and one range of their outputs' columns.
struct Split {
  int groups = 1;
  int ranges = 1;
};

// Returns at most one task for each thread.
Split split_of(const Call& call, int threads) noexcept;

Status check_threads(int threads) noexcept;
Status run_on_cpu(const CpuEntry& entry, Call call, int threads) noexcept;

}  // namespace kernstamp::lwe::detail
