// Judges eigh and the SVD as LAPACK's tests do, by the residual and by orthogonality.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include "testing/solve/harness.h"

namespace kernstamp::solve::checking {
namespace {

// Both errors are in the 1-norm, in units of n u. LAPACK's tests allow 100.
constexpr long double kMostError = 12;

enum class Spectrum : std::uint8_t {
  zero,
  identity,
  rank_one,
  repeated,
  clustered,
  graded,
  random,
};
constexpr int kSpectra = 7;

// NaN stays NaN.
long double one_norm(const Matrix& a) {
  long double largest = 0;
  for (std::size_t j = 0; j < a.columns; ++j) {
    long double sum = 0;
    for (std::size_t i = 0; i < a.rows; ++i) sum += std::abs(a(i, j).real());
    largest = std::isnan(sum) || sum > largest ? sum : largest;
  }
  return largest;
}

long double distance(Matrix a, const Matrix& b) {
  for (std::size_t i = 0; i < a.elements.size(); ++i) a.elements[i] -= b.elements[i];
  return one_norm(a);
}

bool is_all_nan(const Matrix& a) {
  return std::ranges::all_of(a.elements, [](Wide element) { return std::isnan(element.real()); });
}

class SpectralTester {
 public:
  SpectralTester(const Harness& harness, std::size_t group)
      : harness_(harness),
        type_(harness.plan.problem().type),
        is_symmetric_(harness.plan.problem().method == Method::eigh),
        n_(harness.plan.problem().n),
        unit_(roundoff(type_) * n_),
        random_(n_) {
    const bool is_single = type_ == Type::f32;
    const long double scales[] = {1, is_single ? 1e30L : 1e150L, is_single ? 1e-30L : 1e-150L,
                                  is_single ? 1e37L : 1e307L};
    // The smallest fill more groups than a CPU rotates together, and several blocks of a GPU.
    const std::size_t batch = std::max<std::size_t>((n_ == 2 ? 9 : 1) * group + 3, 4 * kSpectra);
    for (std::size_t i = 0; i < batch; ++i) {
      a_.push_back(with_spectrum(static_cast<Spectrum>(i % kSpectra), scales[i / kSpectra % 4]));
    }
  }

  void run() {
    const Decomposition plain = harness_.decompose(a_);
    for (std::size_t system = 0; system < a_.size(); ++system) expect_decomposed(plain, system);
    for (const Style style : {Style{.order = Order::column_major, .gaps = true},
                              Style{.gaps = true, .in_place = true}}) {
      const Decomposition other = harness_.decompose(a_, style);
      for (std::size_t system = 0; system < a_.size(); ++system) expect_same(other, plain, system);
    }
    const Decomposition values = harness_.decompose(a_, {}, false);
    for (std::size_t system = 0; system < a_.size(); ++system) {
      ASSERT_LE(distance(values.values[system], plain.values[system]),
                kMostError * unit_ * one_norm(a_[system]));
    }
    contains_failures(plain);
  }

 private:
  Matrix orthogonal() {
    Matrix q = identity(n_);
    for (int reflection = 0; reflection < 2; ++reflection) {
      const Matrix v = random_matrix(Type::f64, n_, 1, random_);
      const Matrix change = product(v, product(adjoint(v), q));
      const Wide square = product(adjoint(v), v)(0, 0);
      for (std::size_t i = 0; i < n_ * n_; ++i)
        q.elements[i] -= 2 * change.elements[i].real() / square.real();
    }
    return q;
  }

  Matrix with_spectrum(Spectrum spectrum, long double scale) {
    Matrix a =
        spectrum == Spectrum::random ? random_matrix(type_, n_, n_, random_) : Matrix(n_, n_);
    for (std::size_t k = 0; spectrum != Spectrum::random && k < n_; ++k) {
      const auto place = static_cast<long double>(k);
      const long double values[] = {0,
                                    1,
                                    k == 0 ? 1.0L : 0,
                                    k % 2 == 0 ? 1 : -0.5L,
                                    1 + 4 * place * roundoff(type_),
                                    std::pow(roundoff(type_), 1.5L * place / n_)};
      a(k, k) = values[static_cast<int>(spectrum)];
    }
    if (spectrum != Spectrum::identity && spectrum != Spectrum::random) {
      const Matrix left = orthogonal();
      a = product(product(left, a), is_symmetric_ ? adjoint(left) : orthogonal());
    }
    for (Wide& element : a.elements) element = rounded(type_, element * scale);
    for (std::size_t i = 0; is_symmetric_ && i < n_; ++i) {
      for (std::size_t j = 0; j < i; ++j) a(j, i) = a(i, j);
    }
    return a;
  }

  void expect_decomposed(const Decomposition& found, std::size_t system) const {
    SCOPED_TRACE(system);
    ASSERT_EQ(found.info[system], 0);
    const Matrix& u = found.u[system];
    const Matrix vt = is_symmetric_ ? adjoint(u) : found.vt[system];
    Matrix diagonal(n_, n_);
    for (std::size_t k = 0; k < n_; ++k) {
      const long double value = (diagonal(k, k) = found.values[system](k, 0)).real();
      if (!is_symmetric_) {
        EXPECT_GE(value, k + 1 < n_ ? found.values[system](k + 1, 0).real() : 0);
      } else if (k != 0) {
        EXPECT_GE(value, diagonal(k - 1, k - 1).real());
      }
    }
    EXPECT_LE(distance(product(product(u, diagonal), vt), a_[system]),
              kMostError * unit_ * one_norm(a_[system]));
    EXPECT_LE(distance(product(adjoint(u), u), identity(n_)), kMostError * unit_);
    EXPECT_LE(distance(product(vt, adjoint(vt)), identity(n_)), kMostError * unit_);
  }

  void expect_same(const Decomposition& one, const Decomposition& other, std::size_t system) const {
    EXPECT_EQ(one.info[system], other.info[system]) << system;
    EXPECT_TRUE(one.u[system].elements == other.u[system].elements) << system;
    EXPECT_TRUE(one.values[system].elements == other.values[system].elements) << system;
    EXPECT_TRUE(is_symmetric_ || one.vt[system].elements == other.vt[system].elements) << system;
  }

  // The first systems fail, and their neighbours keep their bits.
  void contains_failures(const Decomposition& clean) const {
    Batch a = a_;
    a[0](n_ - 1, 0) = NAN;
    a[1](n_ / 2, n_ / 2) = -HUGE_VALL;
    const std::size_t failures = n_ > 1 ? 3 : 2;
    if (n_ > 1) {
      a[2].elements.assign(n_ * n_, type_ == Type::f32 ? std::numeric_limits<float>::max()
                                                       : std::numeric_limits<double>::max());
    }
    const Decomposition found = harness_.decompose(a);
    for (std::size_t system = 0; system < failures; ++system) {
      EXPECT_EQ(found.info[system], 1) << system;
      EXPECT_TRUE(is_all_nan(found.u[system]) && is_all_nan(found.values[system])) << system;
      EXPECT_TRUE(is_symmetric_ || is_all_nan(found.vt[system])) << system;
    }
    for (std::size_t system = failures; system < a.size(); ++system)
      expect_same(found, clean, system);
  }

  const Harness& harness_;
  Type type_;
  bool is_symmetric_;
  std::size_t n_;
  long double unit_;
  std::mt19937 random_;
  Batch a_;
};

}  // namespace

void test_spectral_plan(const Harness& harness, std::size_t group) {
  SpectralTester(harness, group).run();
}

}  // namespace kernstamp::solve::checking
