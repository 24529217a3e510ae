// Serves unpooled look-ups that have nothing to decode, skip or round, by copying their rows.
#pragma once

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/detail/embedding_bag/gpu_call.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

inline bool only_copies(const Problem& problem, const TableCall& call) {
  if (problem.mode != Mode::unpooled) return false;
  const Table same = problem.output == Output::f32   ? Table::f32
                     : problem.output == Output::f16 ? Table::f16
                                                     : Table::bf16;
  return problem.table == same && call.padding < 0 && !call.mapped && !call.minus_one &&
         !call.skip_bad && call.mask.values == nullptr && !call.normalize;
}

inline std::int64_t row_bytes_of_copy(const Call& call) {
  return call.dim * (call.element == Element::f32 ? 4 : 2);
}

// It stands in for the kernel of a call that only copies.
extern const CpuEntry kCopyEntry;

// This does so on a GPU, for rows at even addresses. It returns a cudaError_t.
int launch_copy(const GpuCall& call, const Launch& launch);
// Planning loads its kernels through this.
extern const kernstamp::detail::KernelCode kCopyCode;

}  // namespace kernstamp::embedding_bag::detail
