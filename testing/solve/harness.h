// Runs a plan's operations on a rig, in any layout, and fails the test if one writes out of place.
#pragma once

#include <cstdint>
#include <vector>

#include "kernstamp/detail/testing/rig.h"
#include "kernstamp/solve.h"
#include "testing/solve/systems.h"

namespace kernstamp::solve::checking {

struct Style {
  Order order = Order::row_major;
  bool gaps = false;      // after each line and each system, which also spoil the alignment
  bool in_place = false;  // the output is the input's memory
  bool shared = false;    // Solve alone: one A is given, with a stride of 0
};

struct Outcome {
  Batch matrices;  // x, the factors or the inverse; or 1 x 2, with log_abs and sign
  std::vector<std::int32_t> pivots;
  std::vector<std::int32_t> info;
};

// Eigh's vectors are `u`. Without vectors, both of those are empty.
struct Decomposition {
  Batch u;
  Batch values;
  Batch vt;
  std::vector<std::int32_t> info;
};

// For Cholesky and eigh, an input's upper triangle is replaced by NaN.
struct Harness {
  kernstamp::detail::Rig& rig;
  Plan plan;

  [[nodiscard]] Outcome solve(const Batch& a, const Batch& b, Style style = {}) const;
  [[nodiscard]] Outcome factor(const Batch& a, Style style = {}) const;
  [[nodiscard]] Outcome solve_factored(const Outcome& factors, const Batch& b,
                                       Style style = {}) const;
  [[nodiscard]] Outcome invert(const Batch& a, Style style = {}) const;
  [[nodiscard]] Outcome log_determinant(const Batch& a, Style style = {}) const;
  [[nodiscard]] Outcome determinant(const Batch& a) const;
  // This runs Eigh or Svd.
  [[nodiscard]] Decomposition decompose(const Batch& a, Style style = {},
                                        bool with_vectors = true) const;
};

// Makes every check on one plan. `group` systems share a vector or a warp.
void test_plan(const Harness& harness, std::size_t group);
// This is its part for eigh and the SVD.
void test_spectral_plan(const Harness& harness, std::size_t group);

}  // namespace kernstamp::solve::checking
