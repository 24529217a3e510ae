// The five-point Laplacian on a square grid, with a known solution.
#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "kernstamp/cusolver.h"

namespace kernstamp::cusolver {

template <class T>
struct Poisson {
  // `coupling` joins a point to earlier ones, and its conjugate to later ones.
  explicit Poisson(int side, bool lower_only = false, T coupling = -1, T conjugate = -1)
      : b(side * side), x(side * side, 7), solution(side * side) {
    for (int i = 0; i < side * side; ++i)
      solution[i] = static_cast<T>(std::sin(static_cast<float>(i)));
    for (int row = 0; row < side * side; ++row) {
      const auto add = [&](bool inside, int column, T value) {
        if (!inside) return;
        b[row] += value * solution[column];
        if (lower_only && column > row) return;
        columns.push_back(column);
        values.push_back(value);
      };
      add(row >= side, row - side, coupling);
      add(row % side != 0, row - 1, coupling);
      add(true, row, 4);
      add(row % side != side - 1, row + 1, conjugate);
      add(row < side * (side - 1), row + side, conjugate);
      row_offsets.push_back(static_cast<std::int32_t>(columns.size()));
    }
  }

  SparseSystem system(std::optional<solve::Method> method = solve::Method::cholesky) {
    return {method, row_offsets, columns, values, b, x};
  }

  [[nodiscard]] bool is_solved(double tolerance) const {
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (!(std::abs(x[i] - solution[i]) <= tolerance)) return false;
    }
    return true;
  }

  std::vector<std::int32_t> row_offsets = {0};
  std::vector<std::int32_t> columns;
  std::vector<T> values;
  std::vector<T> b;
  std::vector<T> x;
  std::vector<T> solution;
};

}  // namespace kernstamp::cusolver
