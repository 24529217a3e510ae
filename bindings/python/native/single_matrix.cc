#include "single_matrix.h"

#include "family_problem.h"
#include "solve/vendor.h"
#include "solve_signature.h"

namespace kernstamp::python {
namespace {

namespace declared = solve_signature;

const Array* dense_array(nb::handle value, std::optional<Array>& room) {
  const Array* array = is_numpy(value) ? show_numpy(value, room) : nullptr;
  return array != nullptr && array->dense() && array->size() != 0 ? array : nullptr;
}

// Returns nothing unless a generated kernel takes these.
std::optional<solve::Problem> problem_of(std::size_t method, const Array* a, const Array* b,
                                         bool needs_b) {
  if (a == nullptr || a->ndim() != 2 || needs_b != (b != nullptr)) return {};
  if (a->element() != Element::f32 && a->element() != Element::f64) return {};
  if (needs_b && (b->element() != a->element() || b->ndim() < 1 || b->ndim() > 2 ||
                  b->shape(0) != a->shape(0))) {
    return {};
  }
  const solve::Problem problem = {
      a->element() == Element::f32 ? solve::Type::f32 : solve::Type::f64,
      static_cast<solve::Method>(method), static_cast<std::int64_t>(a->shape(1)),
      static_cast<std::int64_t>(a->shape(0))};
  const bool fits =
      a->size() <= solve::kMaxElements &&
      (problem.method == solve::Method::qr ? problem.rows >= problem.n : problem.rows == problem.n);
  return fits && solve::detail::can_be_generated(problem) ? std::optional(problem) : std::nullopt;
}

}  // namespace

nb::object on_single_matrix(const Family& solvers, std::size_t operation, std::size_t method,
                            nb::handle a, nb::handle b) {
  if (operation >= std::size(declared::kOperations) || method >= std::size(declared::kMethods)) {
    throw nb::index_error();
  }
  const auto arguments = declared::kOperations[operation].arguments;
  const bool needs_b = static_cast<declared::Operation>(operation) == declared::Operation::solve;
  constexpr std::size_t kMostArrays = 5;
  std::array<std::optional<Array>, kMostArrays> arrays;
  BoundCall call{operation};
  const Array* const matrix = call.arrays[0] = dense_array(a, arrays[0]);
  const Array* const columns = call.arrays[1] = needs_b ? dense_array(b, arrays[1]) : nullptr;
  const std::optional<solve::Problem> problem = problem_of(method, matrix, columns, needs_b);
  if (!problem) return nb::none();
  const std::size_t n = matrix->shape(1);
  const std::size_t rhs = needs_b ? columns->size() / matrix->shape(0) : 0;
  call.dimensions = {1, rhs};

  Problem axes(solvers);
  axes.axes[0].value = method;
  axes.axes[1].value = static_cast<std::uint64_t>(problem->type);
  axes.axes[2].value = n;
  axes.axes[3].value = matrix->shape(0);
  const detail::ErasedPlan plan = axes.plan(context_on(kCpu), {1, 0, rhs});

  nb::list results;
  const std::size_t at_info = arguments.size() - 3;
  for (std::size_t i = needs_b ? 2 : 1; i < at_info; ++i) {
    if (arguments[i].role != declared::out || arguments[i].element_axis < 0) return nb::none();
    const std::array shape = {n, needs_b ? rhs : n};
    const std::size_t ndim = needs_b ? columns->ndim() : arguments[i].shape.size() - 1;
    const nb::object made = new_array(tuple_of(std::span(shape).first(ndim)), matrix->element());
    call.arrays[i] = &arrays[i].emplace(made, name_of(matrix->element()));
    results.append(made);
  }
  std::int32_t info = 0;
  nb::dlpack::dltensor one_word;
  one_word.data = &info;
  one_word.dtype = nb::dtype<std::int32_t>();
  call.arrays[at_info] = &arrays[at_info].emplace(one_word);
  call.scalars[at_info + 1].bits = 1;  // It runs on this thread.
  run_on(nullptr, [&](const cuda::Stream* on) { return solvers.run(*plan, call, on); });
  return info == 0 ? nb::object(results) : nb::none();
}

}  // namespace kernstamp::python
