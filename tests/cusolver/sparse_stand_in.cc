// cusolver/sparse.h by dense elimination, for a GPU whose memory is the host's.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

#include "cusolver/sparse.h"
#include "kernstamp/detail/solve/types.h"

namespace kernstamp::cusolver::detail {
namespace {

// Like the library, it knows no rule but the tolerance. Pivoting stands in for QR.
template <class T>
std::optional<int> eliminate(const SparseCall& call, std::vector<std::vector<T>>& rows) {
  const int n = call.pattern.n;
  const bool cholesky = call.method == solve::Method::cholesky;
  for (int k = 0; k < n; ++k) {
    for (int i = k; !cholesky && i < n; ++i) {
      if (std::abs(rows[i][k]) > std::abs(rows[k][k])) std::swap(rows[i], rows[k]);
    }
    const double pivot = cholesky ? std::sqrt(std::real(rows[k][k])) : std::abs(rows[k][k]);
    if (!(pivot > call.tolerance)) return k;
    for (int i = k + 1; i < n; ++i) {
      const T multiplier = rows[i][k] / rows[k][k];
      for (int j = k; j <= n; ++j) rows[i][j] -= multiplier * rows[k][j];
    }
  }
  T* x = static_cast<T*>(call.x);
  for (int k = n - 1; k >= 0; --k) {
    x[k] = (rows[k][n] - std::inner_product(x + k + 1, x + n, &rows[k][k + 1], T())) / rows[k][k];
  }
  return {};
}

}  // namespace

// Any order must give the same solution, and name the same rows.
Status order_rows(const Pattern& /*pattern*/, std::span<std::int32_t> order, CUstream_st*) {
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(5));
  return {};
}

Result<std::optional<int>> factor_and_solve(const SparseCall& call, CUstream_st*) {
  const Pattern& pattern = call.pattern;
  return solve::detail::with_type(call.type, [&]<class T>(T) {
    std::vector<std::vector<T>> rows(pattern.n, std::vector<T>(pattern.n + 1));
    for (int row = 0; row < pattern.n; ++row) {
      const std::int32_t* offsets = pattern.row_offsets + row;
      EXPECT_TRUE(std::is_sorted(pattern.columns + offsets[0], pattern.columns + offsets[1]));
      for (std::int32_t at = offsets[0]; at < offsets[1]; ++at) {
        rows[row][pattern.columns[at]] = static_cast<const T*>(call.values)[at];
      }
      rows[row].back() = static_cast<const T*>(call.b)[row];
    }
    return eliminate(call, rows);
  });
}

}  // namespace kernstamp::cusolver::detail
