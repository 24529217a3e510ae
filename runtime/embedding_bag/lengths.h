// On a GPU the bags are pooled at once, so lengths are first summed into offsets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/call.h"

namespace kernstamp::embedding_bag::detail {

// The offsets are summed in this many runs at most, one thread block each.
inline constexpr std::size_t kMaxRuns = 1024;

// `offsets` has call.bags + 1 entries and `run_totals` kMaxRuns. Sums wrap, so the difference of
// two offsets is the length between them whatever its value. Returns a cudaError_t.
int sum_lengths(const Call& call, std::uint64_t* offsets, std::uint64_t* run_totals,
                const Launch& launch);

inline void use_summed_lengths(Call& call, const std::uint64_t* offsets) {
  call.bounds = offsets;
  call.wide_bounds = true;
  call.lengths = false;
  call.summed_lengths = true;
}

// A call with no bags needs only this check. Returns a cudaError_t.
int check_first_offset(const Call& call, const Launch& launch);

// Planning loads the kernels of those two through this.
extern const kernstamp::detail::KernelCode kSumLengthsCode;

}  // namespace kernstamp::embedding_bag::detail
