// Checks and reorders a sparse system on the host. The library could reorder it too, but would then
// report a failure by a row of its own order.
#include "cusolver/sparse.h"

#include <algorithm>
#include <climits>
#include <new>
#include <numeric>
#include <random>
#include <vector>

#include "cusolver/csr.h"
#include "cusolver/on_device.h"
#include "kernstamp/cusolver.h"
#include "kernstamp/detail/solve/singular.h"
#include "kernstamp/detail/solve/types.h"

namespace kernstamp::cusolver {
namespace detail {
namespace {

namespace core = kernstamp::detail;
using solve::Method;
using solve::detail::conjugate;
using solve::detail::is_finite_number;
using solve::detail::magnitude;
using solve::detail::parts_of;
using solve::detail::shifted;

// Twice as many, with the mirrored triangle, still have 32-bit offsets.
constexpr std::size_t kMaxEntries = (std::size_t{1} << 30) - 1;

template <class T>
View<T> view_of(const core::Extent& extent) {
  return core::ViewAccess::make(static_cast<T*>(const_cast<void*>(extent.data)), extent.size,
                                extent.place);
}

Status check_array(const char* name, const core::Extent& given, core::Place gpu) {
  const core::Place place = given.place == core::kHost ? core::kHost : gpu;
  if (!is_usable(given, place, 4)) return unusable(name, given, place, 4);
  if (given.size <= kMaxEntries) return {};
  return Status(Code::length_too_large, "it has {have} elements, and the limit is {limit}",
                given.size, kMaxEntries)
      .about(name);
}

Status check_numbers(const char* name, const solve::detail::Numbers& given, solve::Type type,
                     std::size_t count, core::Place gpu) {
  const auto refuse = [name](const char* why, auto... numbers) {
    return Status(Code::invalid_argument, why, numbers...).about(name);
  };
  KERNSTAMP_TRY(check_array(name, given.extent, gpu));
  if (given.extent.size != count) {
    return refuse("{required} elements are required, but it has {have}", count, given.extent.size);
  }
  if (count != 0 && given.type != type) return refuse("its type is not that of b");
  if (given.layout.stride || given.layout.leading != 0) return refuse("it takes no layout");
  return {};
}

Status check_arguments(const SparseSystem& system, core::Place gpu) {
  if (system.method && system.method != solve::Method::cholesky &&
      system.method != solve::Method::qr) {
    return Status(Code::invalid_argument, "a sparse system takes Cholesky or QR").about("method");
  }
  KERNSTAMP_TRY(check_array("row_offsets", core::extent(system.row_offsets), gpu));
  KERNSTAMP_TRY(check_array("columns", core::extent(system.columns), gpu));
  if (system.row_offsets.empty()) {
    return Status(Code::invalid_offsets, "it is empty, but has one more than there are rows")
        .about("row_offsets");
  }
  const std::size_t n = system.row_offsets.size() - 1;
  const solve::Type type = numbers_of(system.b).type;
  KERNSTAMP_TRY(
      check_numbers("values", numbers_of(system.values), type, system.columns.size(), gpu));
  KERNSTAMP_TRY(check_numbers("b", numbers_of(system.b), type, n, gpu));
  return check_numbers("x", numbers_of(system.x), type, n, gpu);
}

template <class T>
class Solver {
  using Real = solve::detail::RealOf<T>;
  static constexpr Real kRoundoff = solve::detail::kRoundoff<Real>;

 public:
  Solver(const SparseSystem& system, const cuda::Stream& stream)
      : system_(system),
        stream_(stream),
        queue_(*core::StreamAccess::queue(stream)),
        csr_{fetch(system.row_offsets), fetch(system.columns)},
        values_(fetch(view_of<const T>(numbers_of(system.values).extent))),
        b_(fetch(view_of<const T>(numbers_of(system.b).extent))) {}

  void run() {
    check_structure(csr_);
    for (int row = 0; row < csr_.n(); ++row) check_finite(row);
    if (csr_.n() == 0) return;
    std::vector<T> x;
    std::optional<int> failed;
    const bool cholesky = takes_cholesky();
    if (cholesky) failed = solve_by(Method::cholesky, x);
    if (failed && system_.method) refuse("row {row}: the matrix is not positive definite", *failed);
    if (failed || !cholesky) failed = solve_by(Method::qr, x);
    if (failed) refuse("row {row}: the matrix is singular", *failed);
    for (int row = 0; row < csr_.n(); ++row) {
      if (!is_finite_number(x[row])) refuse("row {row}: the solution overflows", row);
    }
    copy(View<const T>(x), view_of<T>(numbers_of(system_.x).extent));
  }

 private:
  // This system is in the order of its factor. Powers of two bring its columns' largest elements
  // near 1, or for Cholesky its diagonal. Then one tolerance serves all its pivots.
  struct Prepared {
    Method method;
    std::vector<std::int32_t> order;
    Csr csr;
    std::vector<T> values = {};
    std::vector<int> exponents = {};  // of the columns' divisors, and for Cholesky the rows' too
  };

  template <class... Numbers>
  [[noreturn]] static void refuse(const char* why, Numbers... numbers) {
    throw Error(Status(Code::invalid_argument, why, numbers...));
  }
  static Pattern pattern_of(const Csr& csr) {
    return {csr.n(), static_cast<int>(csr.columns.size()), csr.row_offsets.data(),
            csr.columns.data()};
  }

  // Waits, so that host memory can go at once, even when an exception takes it.
  template <class Element>
  void copy(View<const Element> from, View<Element> to) const {
    stream_.copy(from, to).throw_if_error();
    stream_.synchronize().throw_if_error();
  }

  template <class Element>
  [[nodiscard]] std::vector<Element> fetch(View<const Element> from) const {
    std::vector<Element> elements(from.size());
    copy(from, View(elements));
    return elements;
  }

  template <class Element>
  [[nodiscard]] cuda::Buffer<Element> upload(const std::vector<Element>& elements) const {
    cuda::Buffer<Element> buffer = *cuda::Buffer<Element>::allocate(stream_, elements.size());
    copy(View(elements), buffer.view());
    return buffer;
  }

  void check_finite(int row) const {
    if (!is_finite_number(b_[row])) refuse("row {row}: b is not finite", row);
    for (std::int32_t at = csr_.row_offsets[row]; at < csr_.row_offsets[row + 1]; ++at) {
      if (!is_finite_number(values_[at])) {
        refuse("row {row}: column {column} is not finite", row, csr_.columns[at]);
      }
    }
  }

  [[nodiscard]] T entry(int row, int column) const {
    const std::int32_t at = find_entry(csr_, row, column);
    return at < 0 ? T(0) : values_[at];
  }

  // Returns the first row and column whose entry is not zero and passes `test`.
  template <class Test>
  [[nodiscard]] std::optional<std::pair<int, int>> find(const Test& test) const {
    for (int row = 0; row < csr_.n(); ++row) {
      for (std::int32_t at = csr_.row_offsets[row]; at < csr_.row_offsets[row + 1]; ++at) {
        if (values_[at] != T(0) && test(row, csr_.columns[at])) return {{row, csr_.columns[at]}};
      }
    }
    return {};
  }

  [[nodiscard]] bool takes_cholesky() const {
    if (system_.method == Method::qr) return false;
    const bool has_upper = find([](int row, int column) { return column > row; }).has_value();
    // Assembling a matrix may round an entry and its mirror image differently.
    const auto unequal = find([&](int row, int column) {
      const Real scale = solve::detail::square_root(magnitude(entry(row, row))) *
                         solve::detail::square_root(magnitude(entry(column, column)));
      return (has_upper || row == column) &&
             magnitude(entry(row, column) - conjugate(entry(column, row))) > 64 * kRoundoff * scale;
    });
    if (unequal && system_.method) {
      refuse(
          "row {row}: column {column} differs from its mirror image, so Cholesky cannot solve it",
          unequal->first, unequal->second);
    }
    const auto below = find([](int row, int column) { return column < row; });
    if (below && !has_upper && !system_.method) {
      refuse(
          "row {row}: the matrix has a lower triangle alone; name Cholesky if that stands for a "
          "symmetric matrix, or else QR",
          below->first);
    }
    return !unequal;
  }

  // Returns the row at which the method fails, if it does.
  [[nodiscard]] std::optional<int> solve_by(Method method, std::vector<T>& x) const {
    const int n = csr_.n();
    const bool cholesky = method == Method::cholesky;
    for (int row = 0; row < n; ++row) {
      const bool empty = csr_.row_offsets[row] == csr_.row_offsets[row + 1];
      if (empty || (cholesky && !(parts_of(entry(row, row)).re > 0))) return row;
    }
    const Prepared prepared = prepare(method);
    const auto row_exponent = [&](int i) { return cholesky ? prepared.exponents[i] : 0; };
    int exponent = INT_MIN / 2;  // of b's divisor
    for (int i = 0; i < n; ++i) {
      if (const Real size = magnitude(b_[prepared.order[i]]); size != 0) {
        exponent = std::max(exponent, solve::detail::exponent_of(size) - row_exponent(i));
      }
    }
    exponent = solve::detail::excess_of<Real>(exponent);
    std::vector<T> b(n);
    for (int i = 0; i < n; ++i) b[i] = shifted(b_[prepared.order[i]], -exponent - row_exponent(i));

    // A large sparse factor has short sums, so unlike the dense screen this need not grow with n.
    const Real small = solve::detail::small_pivot<Real>(std::min(n, 1024));
    std::vector<T> y;
    std::optional<int> failed =
        run_library(prepared, b, cholesky ? solve::detail::square_root(small) : small, y);
    if (failed && !is_singular(prepared)) failed = run_library(prepared, b, 0, y);
    if (failed) return prepared.order[std::min(*failed, n - 1)];
    x.resize(n);
    for (int i = 0; i < n; ++i) {
      x[prepared.order[i]] = shifted(y[i], exponent - prepared.exponents[i]);
    }
    return {};
  }

  // The library does not show its factor. But the solution for a random b leans towards a null
  // vector, and only if there is none does solving for A times that solution give it back.
  [[nodiscard]] bool is_singular(const Prepared& prepared) const {
    const Csr& csr = prepared.csr;
    std::mt19937 random;
    std::vector<T> b(csr.n());
    for (T& each : b) each = static_cast<Real>(random()) / Real(0x1p31) - 1;
    std::vector<T> x;
    if (run_library(prepared, b, 0, x)) return true;
    for (int row = 0; row < csr.n(); ++row) {
      long double re = 0;  // wider than Real, since the terms cancel
      long double im = 0;
      for (std::int32_t at = csr.row_offsets[row]; at < csr.row_offsets[row + 1]; ++at) {
        const auto [a_re, a_im] = parts_of(prepared.values[at]);
        const long double x_re = parts_of(x[csr.columns[at]]).re;
        const long double x_im = parts_of(x[csr.columns[at]]).im;
        re += a_re * x_re - a_im * x_im;
        im += a_re * x_im + a_im * x_re;
      }
      b[row] = static_cast<Real>(re);
      if constexpr (!std::is_same_v<T, Real>) b[row].im = static_cast<Real>(im);
    }
    std::vector<T> again;
    if (run_library(prepared, b, 0, again)) return true;
    Real size = 0;
    for (const T each : x) size = solve::detail::larger(size, magnitude(each));
    return !std::ranges::equal(x, again,
                               [&](T one, T other) { return magnitude(one - other) < size / 8; });
  }

  [[nodiscard]] Prepared prepare(Method method) const {
    const bool cholesky = method == Method::cholesky;
    std::vector<std::int32_t> order(csr_.n());
    std::iota(order.begin(), order.end(), 0);
    std::vector<Source> sources;
    const Csr whole = reorder(csr_, order, cholesky, sources);
    on_device(queue_, [&] {
      return order_rows(pattern_of(whole), order, stream_.native());
    }).throw_if_error();

    Prepared made{method, order, reorder(csr_, order, cholesky, sources)};
    const Csr& csr = made.csr;
    std::vector<Real> sizes(csr.n());
    for (const auto [position, mirrored] : sources) {
      Real& size = sizes[csr.columns[made.values.size()]];
      size = solve::detail::larger(size, magnitude(values_[position]));
      made.values.push_back(mirrored ? conjugate(values_[position]) : values_[position]);
    }
    for (int i = 0; i < csr.n(); ++i) {
      const Real root = solve::detail::square_root(magnitude(entry(order[i], order[i])));
      made.exponents.push_back(solve::detail::exponent_of(cholesky ? root : sizes[i]));
    }
    for (int row = 0; row < csr.n(); ++row) {
      for (std::int32_t at = csr.row_offsets[row]; at < csr.row_offsets[row + 1]; ++at) {
        const int exponent = made.exponents[csr.columns[at]] + (cholesky ? made.exponents[row] : 0);
        made.values[at] = shifted(made.values[at], -exponent);
      }
    }
    return made;
  }

  // Returns the row of `prepared` whose pivot is no larger than `tolerance`, or else sets x.
  [[nodiscard]] std::optional<int> run_library(const Prepared& prepared, const std::vector<T>& b,
                                               Real tolerance, std::vector<T>& x) const {
    const auto offsets_there = upload(prepared.csr.row_offsets);
    const auto columns_there = upload(prepared.csr.columns);
    const auto values_there = upload(prepared.values);
    const auto b_there = upload(b);
    auto x_there = *cuda::Buffer<T>::allocate(stream_, b.size());
    const Pattern pattern{prepared.csr.n(), static_cast<int>(prepared.values.size()),
                          offsets_there.view().data(), columns_there.view().data()};
    const SparseCall call{
        prepared.method,       numbers_of(system_.b).type, pattern,  values_there.view().data(),
        b_there.view().data(), x_there.view().data(),      tolerance};
    const std::optional<int> failed =
        on_device(queue_, [&] { return factor_and_solve(call, stream_.native()); }).value();
    if (!failed) x = fetch(View<const T>(x_there.view()));
    return failed;
  }

  const SparseSystem& system_;
  const cuda::Stream& stream_;
  core::Queue& queue_;
  Csr csr_;
  std::vector<T> values_;
  std::vector<T> b_;
};

}  // namespace
}  // namespace detail

Status solve_sparse(const SparseSystem& system, const cuda::Stream& stream) noexcept {
  const auto& queue = kernstamp::detail::StreamAccess::queue(stream);
  if (!queue) return Status(Code::invalid_argument, "it was moved from").about("stream");
  KERNSTAMP_TRY(detail::check_arguments(system, queue->place()));
  try {
    solve::detail::with_number(numbers_of(system.b).type,
                               [&]<class T>(T) { detail::Solver<T>(system, stream).run(); });
  } catch (const Error& error) {
    return error.status();
  } catch (const std::bad_alloc&) {
    return {Code::out_of_memory, "the host has no room for copies of {entries} entries",
            system.columns.size()};
  }
  return {};
}

}  // namespace kernstamp::cusolver
