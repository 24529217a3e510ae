// How large a look-up is, for traces and for the choice among tuned kernels.
#pragma once

#include <cstdint>

#include "kernstamp/plan.h"

namespace kernstamp::embedding_bag::detail {

// The length is the mean bag's, rounded up.
inline Sizes sizes_of(std::uint64_t bags, std::uint64_t rows, std::uint64_t entries) noexcept {
  return {bags, rows, bags == 0 ? 0 : (entries + bags - 1) / bags};
}

}  // namespace kernstamp::embedding_bag::detail
