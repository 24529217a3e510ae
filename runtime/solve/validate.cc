#include "solve/validate.h"

#include <array>

#include "core/team.h"
#include "kernstamp/family/checks.h"

namespace kernstamp::solve::detail {
namespace {

namespace core = kernstamp::detail;

// first + steps * step, or SIZE_MAX if that overflows.
std::size_t reach(std::size_t first, std::size_t steps, std::size_t step) {
  std::size_t end = 0;
  const bool wraps =
      __builtin_mul_overflow(steps, step, &end) || __builtin_add_overflow(end, first, &end);
  return wraps ? SIZE_MAX : end;
}

struct Role {
  const char* name;
  bool written;
};

constexpr Role kA = {"a", false};
constexpr Role kB = {"b", false};
constexpr Role kX = {"x", true};
constexpr Role kFactorsIn = {"factors", false};
constexpr Role kFactorsOut = {"factors", true};
constexpr Role kPivotsIn = {"pivots", false};
constexpr Role kPivotsOut = {"pivots", true};
constexpr Role kInverse = {"inverse", true};
constexpr Role kLogAbs = {"log_abs", true};
constexpr Role kSign = {"sign", true};
constexpr Role kDeterminant = {"determinant", true};
constexpr Role kValues = {"values", true};
constexpr Role kVectors = {"vectors", true};
constexpr Role kU = {"u", true};
constexpr Role kVt = {"vt", true};
constexpr Role kInfo = {"info", true};

// Takes the arguments of one call in turn, inputs first, and keeps the first complaint.
class Arguments {
 public:
  Arguments(const Problem& problem, std::size_t batch, core::Place place)
      : problem_(problem), batch_(batch), place_(place), checks_(place) {}

  [[nodiscard]] const Status& status() const { return checks_.status(); }
  [[nodiscard]] std::size_t n() const { return static_cast<std::size_t>(problem_.n); }
  [[nodiscard]] std::size_t rows() const { return static_cast<std::size_t>(rows_of(problem_)); }
  [[nodiscard]] Type type() const { return problem_.type; }

  // The output may be the very matrices of `input`: each system is read before it is written.
  Strided matrices(const Role& role, const Numbers& given, std::size_t rows, std::size_t columns,
                   const Strided* input = nullptr) {
    const Layout& layout = given.layout;
    const bool by_rows = layout.order == Order::row_major;
    if (!by_rows && layout.order != Order::column_major) refuse(role, "its order is unknown");
    const std::size_t lines = by_rows ? rows : columns;
    const std::size_t length = by_rows ? columns : rows;
    if (layout.leading != 0 && layout.leading < length) {
      refuse(role, "its leading dimension is {leading}, but must be at least {least}",
             layout.leading, length);
    }
    const std::size_t leading = layout.leading != 0 && lines > 1 ? layout.leading : length;
    const std::size_t span = reach(length, lines - 1, leading);
    const std::size_t stride = batch_ > 1 ? layout.stride.value_or(reach(0, lines, leading)) : span;
    const bool interleaved = stride >= length && leading >= reach(length, batch_ - 1, stride);
    if (role.written && stride < span && !interleaved) {
      refuse(role, "its systems overlap: they are {stride} elements apart, and each spans {span}",
             stride, span);
    }
    const auto step = [](std::size_t count, bool adjacent, std::size_t otherwise) {
      return static_cast<std::int64_t>(count == 1 || adjacent ? 1 : otherwise);
    };
    const Strided strided{const_cast<void*>(given.extent.data), static_cast<std::int64_t>(stride),
                          step(rows, !by_rows, leading), step(columns, by_rows, leading)};
    const bool in_place = input != nullptr && input->data == strided.data &&
                          input->system == strided.system && input->row == strided.row &&
                          input->column == strided.column;
    if (given.extent.size != 0 && given.type != problem_.type) wrong_type(role, problem_.type);
    claim(role, given.extent, batch_ == 0 ? 0 : reach(span, batch_ - 1, stride), in_place);
    return strided;
  }

  // One number for each system.
  void* numbers(const Role& role, const Numbers& given, Type type) {
    if (given.extent.size != 0 && given.type != type) wrong_type(role, type);
    if (given.layout.stride.value_or(1) != 1 || given.layout.leading > 1) {
      refuse(role, "it takes no layout");
    }
    claim(role, given.extent, batch_);
    return const_cast<void*>(given.extent.data);
  }

  std::int32_t* pivots(const Role& role, View<const std::int32_t> given) {
    if (problem_.method != Method::lu) {
      if (!given.empty()) refuse(role, "Cholesky has none");
      return nullptr;
    }
    claim(role, core::extent(given), reach(0, batch_, n()));
    return const_cast<std::int32_t*>(given.data());
  }

  std::int32_t* info(View<std::int32_t> given) {
    claim(kInfo, core::extent(given), batch_);
    return given.data();
  }

  // 1 if it is refused.
  std::size_t right_hand_sides(std::size_t rhs) {
    const std::size_t most = kMaxElements / rows();
    if (rhs != 0 && rhs <= most) return rhs;
    checks_.refuse(Status(rhs == 0 ? Code::invalid_argument : Code::length_too_large,
                          "rhs is {rhs}, but must be from 1 to {limit}", rhs, most)
                       .blame("rhs"));
    return 1;
  }

 private:
  template <class... Numbers>
  void refuse(const Role& role, const char* why, Numbers... numbers) {
    checks_.refuse(core::refuse(role.name, why, numbers...));
  }

  void wrong_type(const Role& role, Type wanted) {
    constexpr std::array kSentences = {"the plan needs f32", "the plan needs f64",
                                       "the plan needs c64", "the plan needs c128"};
    refuse(role, kSentences[static_cast<std::size_t>(wanted)]);
  }

  // With `in_place`, the argument is the one that was claimed just before it.
  void claim(const Role& role, core::Extent memory, std::size_t required, bool in_place = false) {
    // cuSOLVER moves a complex number as a whole, but std::complex is aligned as its parts are.
    const bool as_parts = place_ == core::kHost && !memory.integers;
    const std::size_t alignment =
        as_parts ? element_bytes(real_type(problem_.type)) : memory.element_bytes;
    if (!core::size_fits(required, memory.element_bytes)) {
      checks_.refuse(Status(Code::length_too_large, "the size of {batch} systems overflows", batch_)
                         .about(role.name));
    }
    checks_.add({role.name, memory, required, alignment, role.written}, in_place);
  }

  const Problem& problem_;
  std::size_t batch_;
  core::Place place_;
  family::Checks checks_;
};

bool is_given(const Output& output) { return numbers_of(output).extent.size != 0; }

template <class Solving>
void take_columns(const Solving& given, Arguments& take, Call& call) {
  const std::size_t rhs = take.right_hand_sides(given.rhs);
  call.rhs = static_cast<int>(rhs);
  call.b = take.matrices(kB, numbers_of(given.b), take.rows(), rhs);
  call.x = take.matrices(kX, numbers_of(given.x), take.n(), rhs,
                         take.rows() == take.n() ? &call.b : nullptr);
}

void take_all(const Solve& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.rows(), take.n());
  take_columns(given, take, call);
}

void take_all(const Factor& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  call.factors = take.matrices(kFactorsOut, numbers_of(given.factors), take.n(), take.n(), &call.a);
  call.pivots = take.pivots(kPivotsOut, given.pivots);
}

void take_all(const SolveFactored& given, Arguments& take, Call& call) {
  call.factored = true;
  call.a = take.matrices(kFactorsIn, numbers_of(given.factors), take.n(), take.n());
  call.pivots = take.pivots(kPivotsIn, given.pivots);
  take_columns(given, take, call);
}

void take_all(const Invert& given, Arguments& take, Call& call) {
  call.rhs = call.n;
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  call.x = take.matrices(kInverse, numbers_of(given.inverse), take.n(), take.n(), &call.a);
}

void take_all(const LogDeterminant& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  call.log_abs = take.numbers(kLogAbs, numbers_of(given.log_abs), real_type(take.type()));
  if (is_given(given.sign)) {
    call.sign = take.numbers(kSign, numbers_of(given.sign), take.type());
  }
}

void take_all(const Determinant& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  call.sign = take.numbers(kDeterminant, numbers_of(given.determinant), take.type());
}

void take_all(const Eigh& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  if (is_given(given.vectors)) {
    call.u = take.matrices(kVectors, numbers_of(given.vectors), take.n(), take.n(), &call.a);
  }
  call.values = take.matrices(kValues, numbers_of(given.values), take.n(), 1);
}

void take_all(const Svd& given, Arguments& take, Call& call) {
  call.a = take.matrices(kA, numbers_of(given.a), take.n(), take.n());
  if (is_given(given.u) || is_given(given.vt)) {
    call.u = take.matrices(kU, numbers_of(given.u), take.n(), take.n(), &call.a);
    call.vt = take.matrices(kVt, numbers_of(given.vt), take.n(), take.n());
  }
  call.values = take.matrices(kValues, numbers_of(given.values), take.n(), 1);
}

// Returns null if the method has the operation.
const char* mismatch(Method method, const Operation& operation) {
  if (method == Method::qr) {
    return std::holds_alternative<Solve>(operation) ? nullptr : "QR has no operation but Solve";
  }
  if ((method == Method::eigh) != std::holds_alternative<Eigh>(operation)) {
    return method == Method::eigh ? "the method eigh has no operation but Eigh"
                                  : "Eigh needs a plan with the method eigh";
  }
  if ((method == Method::svd) != std::holds_alternative<Svd>(operation)) {
    return method == Method::svd ? "the method svd has no operation but Svd"
                                 : "Svd needs a plan with the method svd";
  }
  return nullptr;
}

}  // namespace

Status check_problem(const Problem& problem) noexcept {
  if (problem.type > Type::c128) return core::refuse("type", "it is unknown");
  if (problem.method > Method::svd) return core::refuse("method", "it is unknown");
  if (is_spectral(problem.method) && is_complex(problem.type)) {
    return core::refuse("type", "it is complex, but eigh and the SVD take real numbers alone");
  }
  const std::int64_t rows = rows_of(problem);
  if (problem.n < 1) return core::refuse("n", "it is {n}, but must be at least 1", problem.n);
  if (problem.method != Method::qr && rows != problem.n) {
    return Status(Code::invalid_argument,
                  "A is {rows} x {n}, and only QR takes one that is not square", rows, problem.n)
        .blame("rows");
  }
  if (rows < problem.n) {
    return Status(Code::invalid_argument, "A is {rows} x {n}, but QR needs as many rows as columns",
                  rows, problem.n)
        .blame("rows");
  }
  if (rows > kMaxElements / problem.n) {
    return {Code::length_too_large, "A is {rows} x {n}, which is past {limit} elements", rows,
            problem.n, kMaxElements};
  }
  return {};
}

Status check_threads(int threads) noexcept {
  return core::check_team("threads", threads, kMaxThreads);
}

Status make_call(const Problem& problem, const Operation& operation, core::Place place,
                 Call& call) noexcept {
  if (const char* why = mismatch(problem.method, operation)) {
    return Status(Code::invalid_argument, why).blame("operation");
  }
  call = {};
  call.n = static_cast<int>(problem.n);
  call.equations = call.rows = static_cast<int>(rows_of(problem));
  call.pieces = 1;
  return std::visit(
      [&](const auto& given) {
        Arguments take(problem, given.batch, place);
        take_all(given, take, call);
        call.info = take.info(given.info);
        call.batch = static_cast<std::int64_t>(given.batch);
        call.shares_factor = call.a.system == 0 && call.rhs != 0 && !call.factored;
        call.columns_each = call.rhs;
        return take.status();
      },
      operation);
}

}  // namespace kernstamp::solve::detail
