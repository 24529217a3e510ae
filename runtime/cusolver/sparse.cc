// Checks and reorders a sparse system on the host. The library could reorder it too, but would then
// report a failure by a row of its own order.
#include "cusolver/sparse.h"

#include <algorithm>
#include <cmath>
#include <new>
#include <numeric>
#include <vector>

#include "cusolver/csr.h"
#include "cusolver/on_device.h"
#include "kernstamp/cusolver.h"
#include "kernstamp/detail/solve/types.h"

namespace kernstamp::cusolver {
namespace detail {
namespace {

namespace core = kernstamp::detail;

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
  if (system.method != solve::Method::cholesky && system.method != solve::Method::qr) {
    return {Code::invalid_argument, "method: a sparse system takes Cholesky or QR"};
  }
  KERNSTAMP_TRY(check_array("row_offsets", core::extent(system.row_offsets), gpu));
  KERNSTAMP_TRY(check_array("columns", core::extent(system.columns), gpu));
  if (system.row_offsets.empty()) {
    return {Code::invalid_offsets,
            "row_offsets: it is empty, but has one more than there are rows"};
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
 public:
  Solver(const SparseSystem& system, const cuda::Stream& stream)
      : system_(system),
        stream_(stream),
        queue_(*core::StreamAccess::queue(stream)),
        cholesky_(system.method == solve::Method::cholesky),
        csr_{fetch(system.row_offsets), fetch(system.columns)},
        values_(fetch(view_of<const T>(numbers_of(system.values).extent))),
        b_(fetch(view_of<const T>(numbers_of(system.b).extent))) {}

  void run() {
    check_structure(csr_);
    for (int row = 0; row < csr_.n(); ++row) check_row(row);
    if (csr_.n() == 0) return;
    const std::vector<std::int32_t> order = choose_order();
    const std::vector<T> solution = solve_in(order);
    std::vector<T> x(solution.size());
    for (std::size_t i = 0; i < x.size(); ++i) x[order[i]] = solution[i];
    if (const auto bad = std::ranges::find_if_not(x, is_finite); bad != x.end()) {
      refuse("row {row}: the solution overflows", bad - x.begin());
    }
    copy(View<const T>(x), view_of<T>(numbers_of(system_.x).extent));
  }

 private:
  static bool is_finite(T value) {
    return std::isfinite(std::real(value)) && std::isfinite(std::imag(value));
  }
  static T conjugate(T value) {
    if constexpr (!std::is_floating_point_v<T>) return std::conj(value);
    return value;
  }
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

  void check_row(int row) const {
    if (!is_finite(b_[row])) refuse("row {row}: b is not finite", row);
    for (std::int32_t at = csr_.row_offsets[row]; at < csr_.row_offsets[row + 1]; ++at) {
      const std::int32_t column = csr_.columns[at];
      if (!is_finite(values_[at])) refuse("row {row}: column {column} is not finite", row, column);
      // Such as in an upper triangle alone, which would be solved as a diagonal matrix.
      if (cholesky_ && column > row && values_[at] != T(0) && find_entry(csr_, column, row) < 0) {
        refuse(
            "row {row}: column {column} has no mirror image in the lower triangle, which Cholesky "
            "reads",
            row, column);
      }
    }
    if (cholesky_) {
      const std::int32_t diagonal = find_entry(csr_, row, row);
      if (diagonal < 0 || !(std::real(values_[diagonal]) > 0)) fail_at(row);
    } else if (csr_.row_offsets[row] == csr_.row_offsets[row + 1]) {
      fail_at(row);
    }
  }

  [[noreturn]] void fail_at(int row) const {
    refuse(cholesky_ ? "row {row}: the matrix is not positive definite"
                     : "row {row}: the matrix is singular",
           row);
  }

  [[nodiscard]] std::vector<std::int32_t> choose_order() const {
    std::vector<std::int32_t> order(csr_.n());
    std::iota(order.begin(), order.end(), 0);
    std::vector<Source> sources;
    const Csr whole = reorder(csr_, order, cholesky_, sources);
    on_device(queue_, [&] {
      return order_rows(pattern_of(whole), order, stream_.native());
    }).throw_if_error();
    return order;
  }

  [[nodiscard]] std::vector<T> solve_in(const std::vector<std::int32_t>& order) const {
    std::vector<Source> sources;
    const Csr csr = reorder(csr_, order, cholesky_, sources);
    std::vector<T> values(sources.size());
    std::ranges::transform(sources, values.begin(), [this](const Source& source) {
      return source.mirrored ? conjugate(values_[source.position]) : values_[source.position];
    });
    std::vector<T> b(order.size());
    std::ranges::transform(order, b.begin(), [this](std::int32_t row) { return b_[row]; });

    const auto offsets_there = upload(csr.row_offsets);
    const auto columns_there = upload(csr.columns);
    const auto values_there = upload(values);
    const auto b_there = upload(b);
    auto x_there = *cuda::Buffer<T>::allocate(stream_, b.size());
    const Pattern pattern{csr.n(), static_cast<int>(values.size()), offsets_there.view().data(),
                          columns_there.view().data()};
    const SparseCall call{
        system_.method,        numbers_of(system_.b).type, pattern, values_there.view().data(),
        b_there.view().data(), x_there.view().data()};
    std::optional<int> failed;
    on_device(queue_, [&] {
      const Result<std::optional<int>> result = factor_and_solve(call, stream_.native());
      if (result.ok()) failed = *result;
      return result.status();
    }).throw_if_error();
    if (failed) fail_at(order[std::min(*failed, csr.n() - 1)]);
    return fetch(View<const T>(x_there.view()));
  }

  const SparseSystem& system_;
  const cuda::Stream& stream_;
  core::Queue& queue_;
  bool cholesky_;
  Csr csr_;
  std::vector<T> values_;
  std::vector<T> b_;
};

}  // namespace
}  // namespace detail

Status solve_sparse(const SparseSystem& system, const cuda::Stream& stream) noexcept {
  const auto& queue = kernstamp::detail::StreamAccess::queue(stream);
  if (!queue) return {Code::invalid_argument, "stream: it was moved from"};
  KERNSTAMP_TRY(detail::check_arguments(system, queue->place()));
  try {
    solve::detail::with_type(numbers_of(system.b).type,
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
