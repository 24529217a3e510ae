// Eigen's fixed-size solvers over a batch, for solve_beside_peers.py and linalg.py to load.
#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/SVD>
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

// Eigen sees each matrix transposed, so its U and V change places.
template <class T, int kN>
void decompose_all(std::int64_t batch, const void* a, void* u, void* values, void* vt) {
  using Matrix = Eigen::Matrix<T, kN, kN>;
  using ByRows = Eigen::Matrix<T, kN, kN, Eigen::RowMajor>;
  for (std::int64_t system = 0; system < batch; ++system) {
    const Matrix transposed(static_cast<const T*>(a) + system * kN * kN);
    Eigen::Map<Eigen::Matrix<T, kN, 1>> diagonal(static_cast<T*>(values) + system * kN);
    Eigen::Map<ByRows> left(static_cast<T*>(u) + system * kN * kN);
    if (vt == nullptr) {
      const Eigen::SelfAdjointEigenSolver<Matrix> found(transposed);
      diagonal = found.eigenvalues();
      left = found.eigenvectors();
    } else {
      const Eigen::JacobiSVD<Matrix> found(transposed, Eigen::ComputeFullU | Eigen::ComputeFullV);
      diagonal = found.singularValues();
      left = found.matrixV();
      Eigen::Map<Matrix>(static_cast<T*>(vt) + system * kN * kN) = found.matrixU();
    }
  }
}

}  // namespace

// With no `vt`, the matrices are symmetric. Returns whether the size was compiled.
extern "C" bool eigen_decompose(int n, bool wide, std::int64_t batch, const void* a, void* u,
                                void* values, void* vt) {
  if (n == 3) (wide ? decompose_all<double, 3> : decompose_all<float, 3>)(batch, a, u, values, vt);
#ifndef __clang_analyzer__
  if (n == 8) (wide ? decompose_all<double, 8> : decompose_all<float, 8>)(batch, a, u, values, vt);
#endif
  return n == 3 || n == 8;
}

// Returns whether the size was compiled.
extern "C" bool eigen_solve(int n, bool wide, bool cholesky, std::int64_t batch, const void* a,
                            const void* b, void* x) {
#ifdef __clang_analyzer__  // the linter would spend minutes in Eigen's templates
  return solve_any<2>(n, wide, cholesky, batch, a, b, x);
#else
  return solve_any<2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32>(n, wide, cholesky, batch, a, b, x);
#endif
}
