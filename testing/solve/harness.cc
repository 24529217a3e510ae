#include "testing/solve/harness.h"

#include <cstring>

#include "kernstamp/detail/solve/types.h"

namespace kernstamp::solve::checking {
namespace {

namespace core = kernstamp::detail;

constexpr std::int32_t kUnwritten = 0x5A5A5A5A;

// Places a batch in the rig's memory, where all that is not an element is NaN.
class Placed {
 public:
  Placed(core::Rig& rig, Type type, const Batch& batch, Style style, bool lower = false)
      : rig_(rig), type_(type), batch_(batch), lower_(lower) {
    const Matrix& one = batch.front();
    const bool by_rows = style.order == Order::row_major;
    const std::size_t leading = (by_rows ? one.columns : one.rows) + (style.gaps ? 3 : 0);
    stride_ = leading * (by_rows ? one.rows : one.columns) + (style.gaps ? 1 : 0);
    row_ = by_rows ? leading : 1;
    column_ = by_rows ? 1 : leading;
    layout_ = style.gaps ? Layout{style.order, leading, stride_} : Layout{style.order};
    before_.assign(offset(batch.size() - 1, one.rows - 1, one.columns - 1) + bytes(), 0xFF);
    each([this](Wide& element, std::size_t at) {
      detail::with_type(type_, [&]<class T>(T narrow) {
        if constexpr (std::is_floating_point_v<T>) {
          narrow = static_cast<T>(element.real());
        } else {
          narrow = T(element);
        }
        std::memcpy(&before_[at], &narrow, sizeof narrow);
      });
    });
    memory_ = rig.place(before_, style.gaps ? core::Rig::Guard::before : core::Rig::Guard::after);
  }

  [[nodiscard]] Input input() const { return Input(numbers()); }
  [[nodiscard]] Input repeated() const {
    detail::Numbers first = numbers();
    first.layout.stride = 0;
    return Input(first);
  }
  [[nodiscard]] Output output() const { return Output(numbers()); }

  void expect_untouched() const {
    EXPECT_TRUE(rig_.fetch(memory_) == before_) << "an input changed";
  }

  Batch fetch() {
    const std::vector<std::uint8_t> after = rig_.fetch(memory_);
    each([&](Wide& element, std::size_t at) {
      std::memcpy(&before_[at], &after[at], bytes());
      detail::with_type(type_, [&]<class T>(T narrow) {
        std::memcpy(&narrow, &after[at], sizeof narrow);
        element = Wide(narrow);
      });
    });
    EXPECT_TRUE(after == before_) << "a gap or the upper triangle was written";
    return batch_;
  }

 private:
  [[nodiscard]] std::size_t bytes() const { return detail::element_bytes(type_); }

  [[nodiscard]] std::size_t offset(std::size_t system, std::size_t i, std::size_t j) const {
    return (system * stride_ + i * row_ + j * column_) * bytes();
  }

  [[nodiscard]] detail::Numbers numbers() const {
    const core::Extent all = core::extent(memory_);
    return {{all.data, all.size / bytes(), bytes(), all.place}, type_, layout_};
  }

  template <class Visit>
  void each(const Visit& visit) {
    for (std::size_t system = 0; system < batch_.size(); ++system) {
      Matrix& matrix = batch_[system];
      for (std::size_t i = 0; i < matrix.rows; ++i) {
        for (std::size_t j = 0; j < (lower_ ? i + 1 : matrix.columns); ++j) {
          visit(matrix(i, j), offset(system, i, j));
        }
      }
    }
  }

  core::Rig& rig_;
  Type type_;
  Batch batch_;
  bool lower_;
  Layout layout_;
  std::size_t stride_ = 0;
  std::size_t row_ = 0;
  std::size_t column_ = 0;
  std::vector<std::uint8_t> before_;
  View<std::uint8_t> memory_;
};

// A run holds the arrays of one operation.
struct Run {
  Run(const Harness& harness, const Batch& given, Style how, std::size_t systems = 0)
      : rig(harness.rig),
        plan(harness.plan),
        type(plan.problem().type),
        n(plan.problem().n),
        batch(systems != 0 ? systems : given.size()),
        lower(plan.problem().method == Method::cholesky || plan.problem().method == Method::eigh),
        style(how),
        a(rig, type, given, style, lower),
        info(rig.place(std::vector(batch, kUnwritten))) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { rig.clear(); }

  // An output holds a plausible number, and with gaps is in the other order from the inputs.
  [[nodiscard]] Placed blank(std::size_t columns, bool only_lower = false) const {
    Matrix sevens(n, columns);
    sevens.elements.assign(n * columns, 7);
    const Order other = style.order == Order::row_major ? Order::column_major : Order::row_major;
    return {rig,
            type,
            Batch(batch, sevens),
            {style.gaps ? other : style.order, style.gaps},
            only_lower};
  }

  Outcome finish(const Operation& operation, Placed& result) const {
    rig.run(plan, operation).throw_if_error();
    if (&result != &a) a.expect_untouched();
    return {result.fetch(), {}, rig.fetch(info)};
  }

  // `Solving` is Solve or SolveFactored.
  template <class Solving>
  Outcome finish_solving(Solving operation, const Batch& columns) const {
    operation.rhs = columns.front().columns;
    Placed b(rig, type, columns, style);
    Placed apart = blank(operation.rhs);
    Placed& x = style.in_place ? b : apart;
    operation.b = b.input();
    operation.x = x.output();
    Outcome outcome = finish(operation, x);
    if (!style.in_place) b.expect_untouched();
    return outcome;
  }

  core::Rig& rig;
  const Plan& plan;
  Type type;
  std::size_t n;
  std::size_t batch;
  bool lower;
  Style style;
  Placed a;
  View<std::int32_t> info;
};

}  // namespace

Outcome Harness::solve(const Batch& a, const Batch& b, Style style) const {
  const Run run(*this, a, style, style.shared ? b.size() : a.size());
  const Input matrices = style.shared ? run.a.repeated() : run.a.input();
  return run.finish_solving(Solve{.batch = run.batch, .a = matrices, .info = run.info}, b);
}

Outcome Harness::factor(const Batch& a, Style style) const {
  Run run(*this, a, style);
  Placed apart = run.blank(run.n, run.lower);
  Placed& factors = style.in_place ? run.a : apart;
  const View<std::int32_t> pivots =
      rig.place(std::vector(run.lower ? 0 : run.batch * run.n, kUnwritten));
  Outcome outcome =
      run.finish(Factor{run.batch, run.a.input(), factors.output(), pivots, run.info}, factors);
  outcome.pivots = rig.fetch(pivots);
  return outcome;
}

Outcome Harness::solve_factored(const Outcome& factors, const Batch& b, Style style) const {
  const Run run(*this, factors.matrices, style);
  const SolveFactored operation{.batch = run.batch,
                                .factors = run.a.input(),
                                .pivots = rig.place(factors.pivots),
                                .info = run.info};
  Outcome outcome = run.finish_solving(operation, b);
  EXPECT_EQ(rig.fetch(operation.pivots), factors.pivots);
  return outcome;
}

Outcome Harness::invert(const Batch& a, Style style) const {
  Run run(*this, a, style);
  // Here the whole matrix is written, so all of it must count as elements.
  Placed inverse = style.in_place ? Placed(rig, run.type, a, style) : run.blank(run.n);
  const Input from = style.in_place ? inverse.input() : run.a.input();
  return run.finish(Invert{run.batch, from, inverse.output(), run.info}, inverse);
}

Outcome Harness::log_determinant(const Batch& a, Style style) const {
  const Run run(*this, a, style);
  const Batch zeros(run.batch, Matrix(1, 1));
  Placed log_abs(rig, detail::real_type(run.type), zeros, {});
  Placed sign(rig, run.type, zeros, {});
  Outcome outcome = run.finish(
      LogDeterminant{run.batch, run.a.input(), log_abs.output(), sign.output(), run.info}, log_abs);
  const Batch signs = sign.fetch();
  for (std::size_t system = 0; system < run.batch; ++system) {
    outcome.matrices[system].elements.push_back(signs[system](0, 0));
    outcome.matrices[system].columns = 2;
  }
  return outcome;
}

Outcome Harness::determinant(const Batch& a) const {
  const Run run(*this, a, {});
  Placed values(rig, run.type, Batch(run.batch, Matrix(1, 1)), {});
  return run.finish(Determinant{run.batch, run.a.input(), values.output(), run.info}, values);
}

Decomposition Harness::decompose(const Batch& a, Style style, bool with_vectors) const {
  Run run(*this, a, style);
  Placed u = style.in_place ? Placed(rig, run.type, a, style) : run.blank(run.n);
  Placed values = run.blank(1);
  Placed vt = run.blank(run.n);
  const Input from = style.in_place ? u.input() : run.a.input();
  const auto wanted = [&](const Placed& own) { return with_vectors ? own.output() : Output(); };
  const Outcome outcome =
      run.finish(run.lower ? Operation(Eigh{run.batch, from, values.output(), wanted(u), run.info})
                           : Svd{run.batch, from, wanted(u), values.output(), wanted(vt), run.info},
                 values);
  if (!with_vectors) return {{}, outcome.matrices, {}, outcome.info};
  return {u.fetch(), outcome.matrices, run.lower ? Batch() : vt.fetch(), outcome.info};
}

}  // namespace kernstamp::solve::checking
