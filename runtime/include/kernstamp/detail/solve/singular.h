// The one rule by which every engine calls a matrix singular: a pivot that is within its own
// rounding error counts as zero. Kernels screen the pivots as they factor, and come here with the
// few systems that have a small one.
#pragma once

#include <cstdint>

#include "kernstamp/detail/solve/call.h"
#include "kernstamp/detail/solve/numbers.h"

namespace kernstamp::solve::detail {
namespace {

// A pivot passes the screen if it is more than this share of its column of U or R. For Cholesky the
// pivot is the square of L's element, and is compared with A's.
template <class Real>
KERNSTAMP_HOST_DEVICE constexpr Real small_pivot(int n) {
  const Real root = sizeof(Real) == 4 ? Real(0x1p-12) : Real(0x1p-26);
  const Real linear = 64 * kRoundoff<Real> * static_cast<Real>(n);
  return root > linear ? root : linear;
}

template <class T>
struct Elements {
  const T* data;
  std::int64_t row;
  std::int64_t column;

  KERNSTAMP_SOLVE_INLINE T operator()(int i, int j) const { return data[i * row + j * column]; }
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Elements transposed() const { return {data, column, row}; }
};

template <class T>
KERNSTAMP_SOLVE_INLINE Elements<T> elements_of(const Strided& matrices, std::int64_t system) {
  return {static_cast<const T*>(matrices.data) + system * matrices.system, matrices.row,
          matrices.column};
}

// The threads that share each loop of the rule. A GPU also has a team that is a whole warp.
struct OneThread {
  static constexpr int kSize = 1;
  static KERNSTAMP_SOLVE_INLINE int rank() { return 0; }
  template <class T>
  static KERNSTAMP_SOLVE_INLINE T sum(T own) {
    return own;
  }
  template <class Real>
  static KERNSTAMP_SOLVE_INLINE Real max(Real own) {
    return own;
  }
  template <class T>
  static KERNSTAMP_SOLVE_INLINE void store(T& to, T value) {
    to = value;
  }
};

enum class Factoring : std::uint8_t { lu, cholesky, qr };

// A factored system whose pivots are all finite and not zero.
//
// To first order, a change E in A moves pivot k by w' E v, where v is column k of U's inverse and w
// is row k of L's, both scaled so that their k-th element is 1. Rounding makes E about u |L| |U|.
// So the pivot's error is about u times the products w[i] L[i][j] U[j][m] v[m], which no scaling of
// rows or columns changes. Cholesky has w = v, and QR has no L.
template <class T, class Team = OneThread>
struct PivotRule {
  using Real = RealOf<T>;

  Factoring method;
  int n;
  int rows;
  Elements<T> factors;
  Elements<T> a;  // QR does not read it
  T* scratch;     // it has room for n

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_small(int k) const {
    return !(share(k) > small_pivot<Real>(n));
  }

  // Returns the place of a pivot that counts as zero, from 1, or else 0. The smallest pivot is the
  // likeliest, and the last one gathers the errors of the others, so two solves are enough.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE int lost_pivot() const {
    int k = 0;
    Real least = INFINITY;
    KERNSTAMP_SOLVE_LOOP
    for (int next = 0; next < n; ++next) {
      if (const Real own = share(next); own < least) {
        least = own;
        k = next;
      }
    }
    if (least > small_pivot<Real>(n)) return 0;
    KERNSTAMP_SOLVE_LOOP
    for (; k < n; k = k < n - 1 ? n - 1 : n) {
      if (is_lost(k)) return k + 1;
    }
    return 0;
  }

 private:
  struct Line {
    T sum;
    Real largest;
  };

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Elements<T> upper() const {
    return method == Factoring::cholesky ? factors.transposed() : factors;
  }

  static KERNSTAMP_SOLVE_INLINE Real largest_in(Elements<T> matrix, int column, int count) {
    Real largest = 0;
    KERNSTAMP_SOLVE_LOOP
    for (int i = Team::rank(); i < count; i += Team::kSize) {
      largest = larger(largest, magnitude(matrix(i, column)));
    }
    return Team::max(largest);
  }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Real share(int k) const {
    const Real size = magnitude(factors(k, k));
    if (method == Factoring::cholesky) return size / magnitude(parts_of(a(k, k)).re) * size;
    return size / largest_in(factors, k, k + 1);
  }

  // The products of `scratch` and row j of an upper triangle, from past the diagonal to column k.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Line line(Elements<T> triangle, int j, int k) const {
    Line own{T(0), 0};
    KERNSTAMP_SOLVE_LOOP
    for (int m = j + 1 + Team::rank(); m <= k; m += Team::kSize) {
      const T product = triangle(j, m) * scratch[m];
      own = {own.sum + product, larger(own.largest, magnitude(product))};
    }
    return {Team::sum(own.sum), Team::max(own.largest)};
  }

  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_lost(int k) const {
    const Real pivot = magnitude(factors(k, k));
    const int steps = rows / 64 < n ? rows + 4 : 64 * n;  // the cap is for QR of many rows
    const Real tolerance = static_cast<Real>(steps) * kRoundoff<Real>;
    Real error = 0;  // it is kept in units of the pivot, so that it stays in range
    Team::store(scratch[k], T(1));
    KERNSTAMP_SOLVE_LOOP
    for (int j = k - 1; j >= 0; --j) {
      const Line own = line(upper(), j, k);
      Team::store(scratch[j], -own.sum / factors(j, j));
      const Real term = own.largest / pivot;
      error = method == Factoring::cholesky ? error + term * term : larger(error, term);
    }
    if (method == Factoring::lu) {
      if (!is_ill_conditioned(k)) return false;
      error = error_of_lu(k, pivot);
    }
    // An error that overflowed tells of extreme scales, and nothing of the pivot.
    return error * tolerance >= 1 && is_finite_number(error);
  }

  // With growth in U, a well-conditioned matrix can have a large error. A v is the pivot times a
  // column of L, so this bounds the condition number from below, however the columns are scaled.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE bool is_ill_conditioned(int k) const {
    Real multipliers = 0;
    KERNSTAMP_SOLVE_LOOP
    for (int i = k + 1 + Team::rank(); i < n; i += Team::kSize) {
      multipliers += magnitude(factors(i, k));
    }
    const Real residual = magnitude(factors(k, k)) * (1 + Team::sum(multipliers));
    const Real limit = 64 * kRoundoff<Real> * static_cast<Real>(n);
    KERNSTAMP_SOLVE_LOOP
    for (int j = k; j >= 0; --j) {
      if (largest_in(a, j, n) / residual * magnitude(scratch[j]) * limit >= 1) return true;
    }
    return false;
  }

  // `scratch` holds v. Each element gives way to the largest product in its row of U, and then to
  // w.
  [[nodiscard]] KERNSTAMP_SOLVE_INLINE Real error_of_lu(int k, Real pivot) const {
    KERNSTAMP_SOLVE_LOOP
    for (int j = 0; j < k; ++j) Team::store(scratch[j], T(line(factors, j, k).largest));
    Real error = 0;
    KERNSTAMP_SOLVE_LOOP
    for (int j = k - 1; j >= 0; --j) {
      const Line own = line(factors.transposed(), j, k);
      error += own.largest * magnitude(scratch[j]) / pivot;
      Team::store(scratch[j], -own.sum);
    }
    return error;
  }
};

}  // namespace
}  // namespace kernstamp::solve::detail
