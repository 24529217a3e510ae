// Serves padding, masks, pruning and skipping with kernels that know none of them: the entries that
// name a row are first copied to the stack, a block at a time. So those features cost the kernels
// no variant, and the loop over rows no branch that the data decides.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"

namespace kernstamp::embedding_bag::detail {

bool pool_staged(const CpuEntry& entry, const Call& call, const Share& share,
                 std::int64_t& skipped) noexcept;

// Pools a share by the quickest way that the call allows. As CpuEntry::pool.
inline bool pool_share(const CpuEntry& entry, const Call& call, const Share& share,
                       std::int64_t& skipped) noexcept {
  if (!entry.plain) return entry.pool(call, share, skipped);
  if (call.padding < 0 && !call.mapped && !call.minus_one && !call.by_weight &&
      share.mask.values == nullptr) {
    // Bad indices are rare, so even a call that may skip them first tries without.
    if (entry.pool(call, share, skipped)) return true;
    if (!call.skip_bad) return false;
  }
  return pool_staged(entry, call, share, skipped);
}

}  // namespace kernstamp::embedding_bag::detail
