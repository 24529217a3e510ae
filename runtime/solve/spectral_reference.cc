// The reference for eigh and the SVD. It turns a copy of A diagonal by rotations on both sides, in
// extended precision, whose range needs no scaling.
#include <algorithm>
#include <cmath>
#include <vector>

#include "core/interrupt.h"
#include "kernstamp/detail/solve/types.h"
#include "solve/reference.h"

namespace kernstamp::solve::detail {
namespace {

using Wide = long double;

class Diagonaliser {
 public:
  Diagonaliser(const Problem& problem, const Call& call)
      : call_(call),
        is_symmetric_(problem.method == Method::eigh),
        n_(problem.n),
        a_(n_ * n_),
        u_(n_ * n_),
        v_(n_ * n_),
        order_(n_) {}

  template <class T>
  void run(std::int64_t system) {
    const auto in = [system](const Strided& given, std::int64_t i, std::int64_t j) -> T& {
      return static_cast<T*>(given.data)[system * given.system + i * given.row + j * given.column];
    };
    bool is_sound = true;
    Wide largest = 0;
    each_element([&](std::int64_t i, std::int64_t j) {
      const T element = is_symmetric_ && j > i ? in(call_.a, j, i) : in(call_.a, i, j);
      is_sound = is_sound && is_finite_number(element);
      largest = larger<Wide>(largest, magnitude(element));
      a_[i * n_ + j] = element;
      u_[i * n_ + j] = v_[i * n_ + j] = i == j ? 1 : 0;
    });
    // Cyclic Jacobi converges for every finite matrix, and needs about log n sweeps.
    constexpr int kMostSweeps = 100;
    const Wide negligible = largest * kRoundoff<T> / 16;
    for (int done = 0; is_sound && sweep(negligible); ++done) is_sound = done < kMostSweeps;

    for (std::int64_t k = 0; k < n_; ++k) {
      is_sound = is_sound && is_finite_number(static_cast<T>(value(k)));
      order_[k] = k;
    }
    if (is_sound) {
      std::ranges::sort(order_, [this](std::int64_t p, std::int64_t q) {
        return value(p) == value(q) ? p < q : (value(p) < value(q)) == is_symmetric_;
      });
    }
    const auto result = [is_sound](Wide exact) { return is_sound ? static_cast<T>(exact) : NAN; };
    each_element([&](std::int64_t i, std::int64_t j) {
      const std::int64_t k = order_[j];
      const Wide sign = a_[k * n_ + k] == value(k) ? 1 : -1;
      if (i == 0) in(call_.values, j, 0) = result(value(k));
      if (call_.u.data != nullptr) in(call_.u, i, j) = result(u_[i * n_ + k] * sign);
      if (call_.vt.data != nullptr) in(call_.vt, j, i) = result(v_[i * n_ + k]);
    });
    call_.info[system] = is_sound ? 0 : 1;
  }

 private:
  template <class Visit>
  void each_element(const Visit& visit) const {
    for (std::int64_t i = 0; i < n_; ++i) {
      for (std::int64_t j = 0; j < n_; ++j) visit(i, j);
    }
  }

  [[nodiscard]] Wide value(std::int64_t k) const {
    return is_symmetric_ ? a_[k * n_ + k] : ::fabsl(a_[k * n_ + k]);
  }

  // Rotates lines p and q, which are `apart` from one to the next, and whose elements `step` apart.
  void rotate(std::vector<Wide>& matrix, std::int64_t p, std::int64_t q, std::int64_t apart,
              std::int64_t step, Wide angle) const {
    const Wide cosine = ::cosl(angle);
    const Wide sine = ::sinl(angle);
    for (std::int64_t k = 0; k < n_; ++k) {
      Wide& first = matrix[p * apart + k * step];
      Wide& second = matrix[q * apart + k * step];
      const Wide kept = first;
      first = cosine * kept + sine * second;
      second = cosine * second - sine * kept;
    }
  }

  // Returns whether it rotated.
  bool sweep(Wide negligible) {
    const auto angle_of = [](Wide y, Wide x) { return y == 0 ? 0 : ::atanl(y / x); };
    bool has_rotated = false;
    for (std::int64_t p = 0; p < n_; ++p) {
      for (std::int64_t q = p + 1; q < n_; ++q) {
        Wide& above = a_[p * n_ + q];
        Wide& below = a_[q * n_ + p];
        if (::fabsl(above) <= negligible && ::fabsl(below) <= negligible) continue;
        // A 2 x 2 matrix is a scaled rotation plus a scaled reflection, and each has an angle.
        const Wide first = a_[p * n_ + p];
        const Wide last = a_[q * n_ + q];
        const Wide of_rotation = is_symmetric_ ? 0 : angle_of(below - above, first + last);
        const Wide of_reflection = angle_of(below + above, first - last);
        const Wide left = (of_reflection + of_rotation) / 2;
        const Wide right = (of_reflection - of_rotation) / 2;
        rotate(a_, p, q, n_, 1, left);
        rotate(a_, p, q, 1, n_, right);
        rotate(u_, p, q, 1, n_, left);
        rotate(v_, p, q, 1, n_, right);
        above = below = 0;
        has_rotated = true;
      }
      if (kernstamp::detail::interrupted()) throw Error(kernstamp::detail::unless_interrupted());
    }
    return has_rotated;
  }

  const Call& call_;
  bool is_symmetric_;
  std::int64_t n_;
  std::vector<Wide> a_;
  std::vector<Wide> u_;
  std::vector<Wide> v_;
  std::vector<std::int64_t> order_;
};

}  // namespace

void run_spectral_reference(const Problem& problem, const Call& call) {
  Diagonaliser one(problem, call);
  for (std::int64_t system = 0; system < call.batch; ++system) {
    if (problem.type == Type::f32) {
      one.run<float>(system);
    } else {
      one.run<double>(system);
    }
  }
}

}  // namespace kernstamp::solve::detail
