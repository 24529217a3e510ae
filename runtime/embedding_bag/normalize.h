// Serves `normalize` with plain kernels. A few bags are pooled at a time, and their rows are scaled
// while they are still in the cache. So the loops over bags have no test for it.
#pragma once

#include "kernstamp/detail/embedding_bag/cpu_call.h"

namespace kernstamp::embedding_bag::detail {

// As CpuEntry::pool.
bool pool_normalized(const CpuEntry& entry, const Call& call, const Share& share,
                     std::int64_t& skipped) noexcept;

}  // namespace kernstamp::embedding_bag::detail
