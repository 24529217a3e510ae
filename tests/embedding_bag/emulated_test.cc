// The tests of a GPU, with kernels that run on the CPU. The library's own definitions of these
// functions stay in their archives.
#include "embedding_bag/fixture.h"
#include "embedding_bag/lengths.h"
#include "emulated_kernels.h"

namespace kernstamp::embedding_bag {

std::vector<Target> tested_targets() { return {Target::cuda}; }

Status register_kernels(const Context& context) { return packs::register_emulated(context); }

// These two stand in for kernels that use CUB, which is not emulated.
int detail::sum_lengths(const Call& call, std::uint64_t* offsets, std::uint64_t*, const Launch&) {
  offsets[0] = 0;
  for (std::int64_t bag = 0; bag < call.bags; ++bag) {
    offsets[bag + 1] = offsets[bag] + integer_at(call.bounds, call.wide_bounds, bag);
  }
  return 0;
}

int detail::check_first_offset(const Call& call, const Launch& launch) {
  const Fault fault = first_offset_fault(call);
  if (fault.kind != kNoFault) *launch.faults.record = {fault, launch.faults.describe};
  return 0;
}

const kernstamp::detail::KernelCode detail::kSumLengthsCode = {nullptr};

}  // namespace kernstamp::embedding_bag
