// Batches of dense linear systems, eigenproblems and singular value decompositions.
// docs/solve.md is the manual.
#pragma once

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <variant>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::solve {

// c64 is std::complex<float>, and c128 std::complex<double>.
enum class Type : std::uint8_t { f32, f64, c64, c128 };
enum class Method : std::uint8_t {
  lu,        // with partial pivoting
  cholesky,  // uses the lower triangle alone
  qr,        // least squares; has Solve alone
  eigh,      // real and symmetric; uses the lower triangle, and has Eigh alone
  svd,       // real and square; has Svd alone
};

const char* to_string(Type type);
const char* to_string(Method method);

// Generated kernels serve real LU and Cholesky up to here.
inline constexpr std::int64_t kMaxGeneratedSize = 64;
// They serve real QR, eigh and the SVD up to here.
inline constexpr std::int64_t kMaxGeneratedColumns = 8;
inline constexpr int kMaxThreads = 1024;
// The most elements in one system's A, and in its b.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 30;

struct Problem {
  Type type = Type::f32;
  Method method = Method::lu;
  std::int64_t n = 0;     // the unknowns
  std::int64_t rows = 0;  // Method::qr: the equations, at least n; 0 stands for n
};

enum class Order : std::uint8_t { row_major, column_major };

// Both distances are in elements, and by default leave no gap. Gaps are never written.
struct Layout {
  Order order = Order::row_major;
  // From one row to the next, or one column to the next: LAPACK's leading dimension.
  std::size_t leading = 0;
  // From one system to the next. On an input, 0 gives every system the same matrix.
  std::optional<std::size_t> stride = {};
};

namespace detail {

template <class T>
inline constexpr int kTypeNumber = std::is_same_v<T, float>                  ? 0
                                   : std::is_same_v<T, double>               ? 1
                                   : std::is_same_v<T, std::complex<float>>  ? 2
                                   : std::is_same_v<T, std::complex<double>> ? 3
                                                                             : -1;

// A view of any Type.
struct Numbers {
  kernstamp::detail::Extent extent;
  Type type = Type::f32;
  Layout layout;
};

template <bool kWritable>
class Matrices {
 public:
  Matrices() = default;

  template <kernstamp::detail::Viewable Array, class T = kernstamp::detail::ElementOf<Array>>
    requires(kTypeNumber<std::conditional_t<kWritable, T, std::remove_const_t<T>>> >= 0)
  Matrices(Array&& array, const Layout& layout = {})
      : numbers_{kernstamp::detail::extent(View(array)),
                 static_cast<Type>(kTypeNumber<std::remove_const_t<T>>), layout} {}

  explicit Matrices(const Numbers& numbers) : numbers_(numbers) {}

  friend const Numbers& numbers_of(const Matrices& matrices) noexcept { return matrices.numbers_; }

 private:
  Numbers numbers_;
};

}  // namespace detail

// One matrix for each system, in the plan's memory: `array`, or `{array, layout}`.
using Input = detail::Matrices<false>;
using Output = detail::Matrices<true>;

// Each operation writes one `info` for each system:
//
//   0         all is well
//   1 to n    this diagonal element of the factor is zero or not finite: A is singular, is not
//             positive definite, or holds NaN or infinity. All of x is NaN.
//   n + 1     a column of x is not finite, because of b or an overflow. That column is NaN.
//   -k        the k-th of the pivots that were given is not from k to n. All of x is NaN.

// Factors and solves in one pass, and leaves A untouched. x may be b itself, if A is square. An A
// with a stride of 0 is not factored again for each system.
struct Solve {
  std::size_t batch = 0;
  Input a = {};   // rows x n
  Input b = {};   // rows x rhs
  Output x = {};  // n x rhs
  std::size_t rhs = 1;
  View<std::int32_t> info = {};
};

// As LAPACK's getrf, or its potrf on the lower triangle. `factors` may be `a` itself.
struct Factor {
  std::size_t batch = 0;
  Input a = {};
  Output factors = {};
  View<std::int32_t> pivots = {};  // Method::lu: n for each system, counting from 1
  View<std::int32_t> info = {};
};

// As LAPACK's getrs or potrs. x may be b itself.
struct SolveFactored {
  std::size_t batch = 0;
  Input factors = {};
  View<const std::int32_t> pivots = {};
  Input b = {};
  Output x = {};
  std::size_t rhs = 1;
  View<std::int32_t> info = {};
};

// `inverse` may be `a` itself.
struct Invert {
  std::size_t batch = 0;
  Input a = {};
  Output inverse = {};
  View<std::int32_t> info = {};
};

// det A = sign * exp(log_abs). A zero pivot of LU gives 0 and -infinity, and other failures NaN.
struct LogDeterminant {
  std::size_t batch = 0;
  Input a = {};
  Output log_abs = {};  // one real number for each system, with no layout
  Output sign = {};     // the same, of A's type; may be left out
  View<std::int32_t> info = {};
};

// A zero pivot of LU gives 0, and other failures NaN.
struct Determinant {
  std::size_t batch = 0;
  Input a = {};
  Output determinant = {};  // one number for each system, with no layout
  View<std::int32_t> info = {};
};

// For the next two, `info` is 1 if A holds NaN or infinity, or if a value overflows. All of that
// system's results are then NaN.

// A = V diag(values) V', where the values ascend and V's columns are orthonormal.
struct Eigh {
  std::size_t batch = 0;
  Input a = {};
  Output values = {};   // n x 1
  Output vectors = {};  // V; may be left out, or be `a` itself
  View<std::int32_t> info = {};
};

// A = U diag(values) V', where the values descend and none is negative.
struct Svd {
  std::size_t batch = 0;
  Input a = {};
  Output u = {};       // may be `a` itself
  Output values = {};  // n x 1
  Output vt = {};      // V'; may be left out together with `u`
  View<std::int32_t> info = {};
};

using Operation =
    std::variant<Solve, Factor, SolveFactored, Invert, LogDeterminant, Determinant, Eigh, Svd>;

class Plan;

namespace detail {

// As Plan::run, but a generated kernel also reports a failed system as a fault of the stream.
Status run_with_faults(const Plan& plan, const Operation& operation,
                       const cuda::Stream& stream) noexcept;

}  // namespace detail

class Plan : public kernstamp::detail::PlanBase {
 public:
  [[nodiscard]] const Problem& problem() const noexcept { return problem_; }

  // Refused arguments are an error, with nothing written. A system that fails is not: see `info`.
  // On the CPU, with up to `threads` threads. The bits do not depend on their number.
  Status run(const Operation& operation, int threads = 1) const noexcept;
  // On a GPU: queues the work.
  Status run(const Operation& operation, const cuda::Stream& stream) const noexcept;

 private:
  friend Result<Plan> plan(const Context& context, const Problem& problem, const Options& options);
  friend Status detail::run_with_faults(const Plan& plan, const Operation& operation,
                                        const cuda::Stream& stream) noexcept;
  Plan(kernstamp::detail::Selection selection, const Problem& problem)
      : PlanBase(std::move(selection)), problem_(problem) {}

  Problem problem_;
};

// Adds the shipped kernels. Without them, or a pack of your own, plans use the scalar reference.
Status register_kernels(const Context& context);

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options = {});

}  // namespace kernstamp::solve
