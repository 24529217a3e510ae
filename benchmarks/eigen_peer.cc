// Eigen's fixed-size solvers over a batch, for solve_beside_peers.py to load.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cstdint>
#include <utility>

namespace {

// The matrices are row-major, as ours are.
template <class T, int kN>
void solve_all(bool cholesky, std::int64_t batch, const void* a, const void* b, void* x) {
  using Matrix = Eigen::Matrix<T, kN, kN>;
  using Vector = Eigen::Matrix<T, kN, 1>;
  for (std::int64_t system = 0; system < batch; ++system) {
    const Eigen::Map<const Matrix> transposed(static_cast<const T*>(a) + system * kN * kN);
    const Eigen::Map<const Vector> column(static_cast<const T*>(b) + system * kN);
    Eigen::Map<Vector> solution(static_cast<T*>(x) + system * kN);
    if (cholesky) {
      solution = Eigen::LLT<Matrix>(transposed).solve(column);
    } else {
      solution = Eigen::PartialPivLU<Matrix>(transposed.transpose()).solve(column);
    }
  }
}

template <int... kSizes>
bool solve_any(int n, bool wide, bool cholesky, std::int64_t batch, const void* a, const void* b,
               void* x) {
  const auto solve = [&]<int kN>(std::integral_constant<int, kN>) {
    (wide ? solve_all<double, kN> : solve_all<float, kN>)(cholesky, batch, a, b, x);
    return true;
  };
  return ((n == kSizes && solve(std::integral_constant<int, kSizes>())) || ...);
}

}  // namespace

// Returns whether the size was compiled.
extern "C" bool eigen_solve(int n, bool wide, bool cholesky, std::int64_t batch, const void* a,
                            const void* b, void* x) {
#ifdef __clang_analyzer__  // the linter would spend minutes in Eigen's templates
  return solve_any<2>(n, wide, cholesky, batch, a, b, x);
#else
  return solve_any<2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32>(n, wide, cholesky, batch, a, b, x);
#endif
}
