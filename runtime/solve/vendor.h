// kernstamp::cusolver registers the vendor's library as one more kernel, with this entry.
#pragma once

#include "kernstamp/detail/queue.h"
#include "kernstamp/detail/solve/call.h"
#include "kernstamp/solve.h"

namespace kernstamp::solve::detail {

static_assert(kMaxGeneratedSize == kMaxKernelSize);

inline constexpr const char* kVendorName = "solve.cusolver.cuda";

struct VendorEntry {
  Status (*run)(const Problem& problem, const Call& call, kernstamp::detail::Queue& queue) noexcept;
};

inline bool can_be_generated(const Problem& problem) {
  const bool eliminates = problem.method == Method::lu || problem.method == Method::cholesky;
  return problem.type <= Type::f64 &&
         problem.n <= (eliminates ? kMaxGeneratedSize : kMaxGeneratedColumns);
}

}  // namespace kernstamp::solve::detail
