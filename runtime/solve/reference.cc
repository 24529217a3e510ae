// The reference runs textbook loops on a copy of one system at a time.
#include "solve/reference.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <vector>

#include "core/interrupt.h"
#include "kernstamp/detail/solve/singular.h"
#include "kernstamp/detail/solve/types.h"

namespace kernstamp::solve::detail {
namespace {

template <class T>
class System {
  using Real = RealOf<T>;
  static constexpr Real kNan = NAN;

 public:
  System(const Problem& problem, const Call& call)
      : call_(call),
        method_(problem.method),
        rows_(rows_of(problem)),
        n_(problem.n),
        a_(rows_ * n_),
        column_(rows_),
        pivots_(n_),
        scales_(n_),
        products_(n_),
        part_(n_),
        exponents_(n_) {}

  void run(std::int64_t system) {
    system_ = system;
    if (system == 0 || !call_.shares_factor) factor_info_ = factor();
    if (call_.factors.data != nullptr) write_factors();
    if (has_determinant(call_)) write_determinant(factor_info_);
    std::int32_t info = factor_info_;
    for (std::int64_t j = 0; j < call_.rhs; ++j) {
      const bool solved = factor_info_ == 0 && solve_column(j);
      if (!solved && info == 0) info = static_cast<std::int32_t>(n_ + 1);
      for (std::int64_t i = 0; i < n_; ++i)
        in(call_.x, i, j) = solved ? column_[i] : not_a_number();
    }
    call_.info[system] = info;
  }

 private:
  // Returns `info`.
  std::int32_t factor() {
    count_work(rows_ * n_);
    each_element([this](std::int64_t i, std::int64_t j) { row(i)[j] = in(call_.a, i, j); });
    if (!call_.factored) {
      if (method_ == Method::lu) factor_lu();
      if (method_ == Method::cholesky) factor_cholesky();
      if (method_ == Method::qr) factor_qr();
    }
    const std::int32_t pivot_info = call_.factored && method_ == Method::lu ? read_pivots() : 0;
    return pivot_info != 0 ? pivot_info : judge_diagonal();
  }

  static T not_a_number() { return T(1) * kNan; }
  // LAPACK compares this in its search for a pivot.
  static Real size(T value) {
    return magnitude(parts_of(value).re) + magnitude(parts_of(value).im);
  }

  // Divides some elements by the power of two that brings the largest in range, and returns that.
  static int normalise(T* first, std::int64_t step, std::int64_t count) {
    Real largest = 0;
    for (std::int64_t i = 0; i < count; ++i) largest = larger(largest, magnitude(first[i * step]));
    const int exponent = excess_of<Real>(exponent_of(largest));
    for (std::int64_t i = 0; exponent != 0 && i < count; ++i)
      first[i * step] = shifted(first[i * step], -exponent);
    return exponent;
  }

  T* row(std::int64_t i) { return a_.data() + i * n_; }
  [[nodiscard]] T& in(const Strided& given, std::int64_t i, std::int64_t j) const {
    return static_cast<T*>(given.data)[system_ * given.system + i * given.row + j * given.column];
  }

  template <class Visit>
  void each_element(const Visit& visit) {
    for (std::int64_t i = 0; i < rows_; ++i) {
      for (std::int64_t j = 0; j < (method_ == Method::cholesky ? i + 1 : n_); ++j) visit(i, j);
    }
  }

  void count_work(std::int64_t products) {
    work_since_poll_ += products + 8;  // a step takes some time however short it is
    if (work_since_poll_ < 1 << 20) return;
    work_since_poll_ = 0;
    if (kernstamp::detail::interrupted()) throw Error(kernstamp::detail::unless_interrupted());
  }

  // to[j] -= times * from[j], for j from `first` to `end`.
  void subtract(T* to, T times, const T* from, std::int64_t first, std::int64_t end) {
    count_work(end - first);
    for (std::int64_t j = first; j < end; ++j) to[j] -= times * from[j];
  }

  void factor_lu() {
    for (std::int64_t k = 0; k < n_; ++k) {
      std::int64_t& pivot = pivots_[k] = k;
      for (std::int64_t i = k + 1; i < n_; ++i) {
        if (size(row(i)[k]) > size(row(pivot)[k])) pivot = i;
      }
      if (pivot != k) std::swap_ranges(row(k), row(k) + n_, row(pivot));
      for (std::int64_t i = k + 1; i < n_; ++i) {
        if (row(k)[k] != T(0)) row(i)[k] /= row(k)[k];
        subtract(row(i), row(i)[k], row(k), k + 1, n_);
      }
    }
  }

  void factor_cholesky() {
    for (std::int64_t k = 0; k < n_; ++k) {
      const Real root = square_root(parts_of(row(k)[k]).re);
      row(k)[k] = root;
      for (std::int64_t i = k + 1; i < n_; ++i) {
        products_[i] = conjugate(row(i)[k] = row(i)[k] / root);
        subtract(row(i), row(i)[k], products_.data(), k + 1, i + 1);
      }
    }
  }

  // The reflections are I - scale v v*, with v[k] = 1 and the rest of v below the diagonal.
  // Columns are scaled first, so that no norm or reflection overflows.
  void factor_qr() {
    for (std::int64_t k = 0; k < n_; ++k) exponents_[k] = normalise(row(0) + k, n_, rows_);
    for (std::int64_t k = 0; k < n_; ++k) {
      long double squares = 0;  // whose range holds the square of any double
      for (std::int64_t i = k; i < rows_; ++i) {
        const auto [re, im] = parts_of(row(i)[k]);
        squares += static_cast<long double>(re) * re + static_cast<long double>(im) * im;
      }
      const T head = row(k)[k];
      const Real diagonal = static_cast<Real>(-::copysignl(::sqrtl(squares), parts_of(head).re));
      row(k)[k] = diagonal;
      scales_[k] = diagonal != 0 ? conjugate((diagonal - head) / diagonal) : T(0);
      for (std::int64_t i = k + 1; diagonal != 0 && i < rows_; ++i) row(i)[k] /= head - diagonal;
      multiply_by_reflector(k);
      for (std::int64_t i = k; i < rows_; ++i) {
        subtract(row(i), scales_[k] * (i == k ? T(1) : row(i)[k]), products_.data(), k + 1, n_);
      }
    }
  }

  // Sets products_ to v* times the columns after k. The sum is compensated after every few rows, or
  // its error would grow with their number and hide a dependent column.
  void multiply_by_reflector(std::int64_t k) {
    constexpr std::int64_t kRowsInPart = 16;
    std::copy_n(row(k), n_, products_.data());
    std::fill(part_.begin(), part_.end(), T(0));
    for (std::int64_t i = k + 1; i < rows_; ++i) {
      subtract(part_.data(), -conjugate(row(i)[k]), row(i), k + 1, n_);
      if (i % kRowsInPart != 0 && i != rows_ - 1) continue;
      for (std::int64_t j = k + 1; j < n_; ++j) {
        const T sum = products_[j] + part_[j];
        part_[j] -= sum - products_[j];
        products_[j] = sum;
      }
    }
  }

  std::int32_t read_pivots() {
    for (std::int64_t k = 0; k < n_; ++k) {
      pivots_[k] = std::int64_t{call_.pivots[system_ * n_ + k]} - 1;
      if (pivots_[k] < k || pivots_[k] >= n_) return static_cast<std::int32_t>(-k - 1);
    }
    return 0;
  }

  std::int32_t judge_diagonal() {
    for (std::int64_t k = 0; k < n_; ++k) {
      const T element = row(k)[k];
      const bool sound = method_ == Method::cholesky ? parts_of(element).re > 0 : element != T(0);
      if (!sound || !is_finite_number(element)) return static_cast<std::int32_t>(k + 1);
    }
    if (call_.factored) return 0;
    const Factoring method = method_ == Method::lu         ? Factoring::lu
                             : method_ == Method::cholesky ? Factoring::cholesky
                                                           : Factoring::qr;
    return PivotRule<T>{method,
                        call_.n,
                        static_cast<int>(rows_),
                        {a_.data(), n_, 1},
                        elements_of<T>(call_.a, system_),
                        products_.data()}
        .lost_pivot();
  }

  void write_factors() {
    each_element([this](std::int64_t i, std::int64_t j) { in(call_.factors, i, j) = row(i)[j]; });
    for (std::int64_t k = 0; method_ == Method::lu && k < n_; ++k) {
      call_.pivots[system_ * n_ + k] = static_cast<std::int32_t>(pivots_[k] + 1);
    }
  }

  // The pivot that `info` names counts as zero.
  void write_determinant(std::int32_t info) {
    const bool lu = method_ == Method::lu;
    double logs = 0;
    T sign = 1;
    bool sound = true;
    for (std::int64_t k = 0; k < n_; ++k) {
      const T given = row(k)[k] * Real(k + 1 == info ? 0 : 1);
      const int exponent = exponent_of(magnitude(given));  // a finite number's modulus may overflow
      const T element = shifted(given, -exponent);
      const double modulus = ::hypot(parts_of(element).re, parts_of(element).im);
      sound = sound && is_finite_number(element) && (lu || modulus > 0);
      logs += (::log(modulus) + exponent * ::log(2)) * (lu ? 1 : 2);
      const T phase = (lu && pivots_[k] != k ? -element : element) / static_cast<Real>(modulus);
      sign *= modulus == 0 ? T(0) : phase;
    }
    if (call_.log_abs != nullptr) {
      static_cast<Real*>(call_.log_abs)[system_] = sound ? static_cast<Real>(logs) : kNan;
    } else {
      sign = times_size(sign, static_cast<Real>(::exp(logs)));
    }
    if (call_.sign != nullptr) {
      static_cast<T*>(call_.sign)[system_] = sound ? sign + T(0) : not_a_number();
    }
  }

  // Solves into column_, and returns whether the result is finite.
  bool solve_column(std::int64_t j) {
    std::vector<T>& x = column_;
    count_work(rows_ * n_);
    for (std::int64_t i = 0; i < rows_; ++i) {
      x[i] = call_.b.data != nullptr ? in(call_.b, i, j) : T(i == j ? 1 : 0);
    }
    const int exponent = method_ == Method::qr ? normalise(x.data(), 1, rows_) : 0;
    for (std::int64_t k = 0; method_ == Method::lu && k < n_; ++k) std::swap(x[k], x[pivots_[k]]);
    for (std::int64_t k = 0; k < n_; ++k) {
      if (method_ == Method::qr) {
        reflect(k);
        continue;
      }
      for (std::int64_t i = 0; i < k; ++i) x[k] -= row(k)[i] * x[i];
      if (method_ == Method::cholesky) x[k] /= row(k)[k];
    }
    for (std::int64_t k = n_ - 1; k >= 0; --k) {
      if (method_ == Method::cholesky) {
        x[k] /= row(k)[k];
        for (std::int64_t i = 0; i < k; ++i) x[i] -= conjugate(row(k)[i]) * x[k];
      } else {
        for (std::int64_t i = k + 1; i < n_; ++i) x[k] -= row(k)[i] * x[i];
        x[k] /= row(k)[k];
      }
    }
    for (std::int64_t k = 0; method_ == Method::qr && k < n_; ++k) {
      x[k] = shifted(x[k], exponent - exponents_[k]);
    }
    return std::all_of(x.begin(), x.begin() + n_, [](T value) { return is_finite_number(value); });
  }

  void reflect(std::int64_t k) {
    T product = column_[k];
    for (std::int64_t i = k + 1; i < rows_; ++i) product += conjugate(row(i)[k]) * column_[i];
    product *= scales_[k];
    column_[k] -= product;
    for (std::int64_t i = k + 1; i < rows_; ++i) column_[i] -= product * row(i)[k];
  }

  const Call& call_;
  Method method_;
  std::int64_t rows_;
  std::int64_t n_;
  std::int64_t system_ = 0;
  std::int32_t factor_info_ = 0;
  std::int64_t work_since_poll_ = 0;  // in products
  std::vector<T> a_;
  std::vector<T> column_;
  std::vector<std::int64_t> pivots_;
  std::vector<T> scales_;
  std::vector<T> products_;
  std::vector<T> part_;
  std::vector<int> exponents_;  // QR has divided each column by 2 to this power
};

constexpr kernstamp::detail::AxisValue kAxes[] = {{"method", "any"}, {"type", "any"}, {"n", "any"}};

}  // namespace

constexpr kernstamp::detail::Reference kReference("solve", kReferenceName, nullptr, kAxes);

Status run_reference(const Problem& problem, const Call& call) noexcept {
  try {
    if (is_spectral(problem.method)) return run_spectral_reference(problem, call), Status();
    with_number(problem.type, [&]<class T>(T) {
      System<T> one(problem, call);
      for (std::int64_t system = 0; system < call.batch; ++system) one.run(system);
    });
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc&) {
    return {Code::out_of_memory, "there is no room for a copy of one system, of {bytes} bytes",
            rows_of(problem) * problem.n * element_bytes(problem.type)};
  }
  return {};
}

}  // namespace kernstamp::solve::detail
