// cusolver/sparse.h on the dense scalar reference, for a GPU whose memory is the host's.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cusolver/sparse.h"
#include "kernstamp/detail/solve/types.h"

namespace kernstamp::cusolver::detail {

// Any order must give the same solution, and name the same rows.
Status order_rows(const Pattern& /*pattern*/, std::span<std::int32_t> order, CUstream_st*) {
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(5));
  return {};
}

Result<std::optional<int>> factor_and_solve(const SparseCall& call, CUstream_st*) {
  const Pattern& pattern = call.pattern;
  const auto n = static_cast<std::size_t>(pattern.n);
  std::vector<std::int32_t> info(1);
  solve::detail::with_type(call.type, [&]<class T>(T) {
    std::vector<T> a(n * n);
    for (std::size_t row = 0; row < n; ++row) {
      const std::int32_t* offsets = pattern.row_offsets + row;
      EXPECT_TRUE(std::is_sorted(pattern.columns + offsets[0], pattern.columns + offsets[1]));
      for (std::int32_t at = offsets[0]; at < offsets[1]; ++at) {
        a[row * n + pattern.columns[at]] = static_cast<const T*>(call.values)[at];
      }
    }
    const View b(static_cast<const T*>(call.b), n);
    const View x(static_cast<T*>(call.x), n);
    solve::plan({}, {call.type, call.method, pattern.n})
        ->run(solve::Solve{1, a, b, x, 1, info})
        .throw_if_error();
  });
  return info[0] > 0 && info[0] <= pattern.n ? info[0] - 1 : std::optional<int>();
}

}  // namespace kernstamp::cusolver::detail
