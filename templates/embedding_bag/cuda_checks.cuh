// Every index is checked before its row is read, and a fault is reported by its bag.
#pragma once

#include "kernstamp/detail/embedding_bag/entries.h"
#include "kernstamp/detail/embedding_bag/gpu_call.h"
#include "kernstamp/detail/kernel.cuh"

namespace kernstamp::embedding_bag::detail::gpu {
namespace {  // NOLINT(misc-anonymous-namespace-in-header)

using kernstamp::detail::FaultSink;

struct Checked {
  std::int64_t row;
  bool kept;     // The row is to be read.
  bool counted;  // It is kept or pruned, and so counts in a mean.
  bool faulty;
};

// The index of an entry that is not `present` must be -1. A Plain check knows nothing of pruning or
// skipping. Each tile of a row checks the entry, and the first one counts a skip.
template <bool Plain>
__device__ __forceinline__ Checked check_entry(const Call& table, const GpuCall& batch,
                                               std::int64_t index, bool present, bool first_tile) {
  const bool valid = is_row(table, index);
  const bool kept = valid && index != table.padding;
  if (Plain || !present || (valid && !table.mapped)) {
    return {index, kept, kept, Plain && present && !valid};
  }
  const auto [kind, row] = entry_of(table, index);
  const bool skipped = kind == Entry::Kind::bad_index && batch.skip_bad;
  if (skipped && first_tile && batch.skipped != nullptr) atomicAdd(batch.skipped, 1ULL);
  return {row, kind == Entry::Kind::row, kind <= Entry::Kind::pruned,
          kind >= Entry::Kind::bad_index && !skipped};
}

// In a group, the feature takes the place of a fault's last number. One table gives -1.
template <bool Masked = false>
__device__ __attribute__((noinline)) void report_fault(const Call& table, const GpuCall& batch,
                                                       const FaultSink& faults, std::int64_t bag,
                                                       Range range, int feature) {
  Fault fault = fault_in_bag(table, batch, bag, range, Masked ? batch.mask : Mask{});
  if (feature >= 0 && is_of_an_entry(fault)) fault.numbers[3] = feature;
  report(faults, bag, fault);
}

}  // namespace
}  // namespace kernstamp::embedding_bag::detail::gpu
