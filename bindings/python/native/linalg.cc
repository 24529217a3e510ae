#include "linalg.h"

#include "call.h"
#include "embedding_bag/threads.h"
#include "family_problem.h"
#include "kernstamp/detail/solve/types.h"
#include "solve/vendor.h"
#include "solve_signature.h"

namespace kernstamp::python {
namespace {

namespace declared = solve_signature;

constexpr std::size_t kMostLoneColumns = 64;

// Returns nothing for what the short way cannot take.
std::optional<Lead> lead_of(nb::handle a, nb::handle b) {
  if (is_numpy(a)) return b.is_none() || is_numpy(b) ? std::optional(Lead("a", a)) : std::nullopt;
  if (!is_plain(a) || is_numpy(b) || Torch::get()->is_watched()) return {};
  const std::optional<int> device = Torch::get()->device_of(a);
  if (!device || (*device != kCpu && KERNSTAMP_HAS_CUDA == 0)) return {};
  return Lead("a", a, Lead::OnDevice{*device});
}

bool is_stack(const Array* array) {
  return array != nullptr && array->dense() && array->size() != 0 &&
         array->ndim() <= detail::kMaxRank &&
         (array->element() == Element::f32 || array->element() == Element::f64);
}

// One matrix may have a vector.
bool are_columns_for(const Array& a, const Array* b) {
  if (!is_stack(b) || b->element() != a.element()) return false;
  if (b->ndim() != a.ndim() && (a.ndim() != 2 || b->ndim() != 1)) return false;
  for (std::size_t axis = 0; axis + 1 < a.ndim(); ++axis) {
    if (b->shape(axis) != a.shape(axis)) return false;
  }
  return true;
}

std::optional<solve::Problem> problem_of(solve::Method method, const Array* a) {
  if (!is_stack(a) || a->ndim() < 2) return {};
  const solve::Problem problem = {
      a->element() == Element::f32 ? solve::Type::f32 : solve::Type::f64, method,
      static_cast<std::int64_t>(a->shape(a->ndim() - 1)),
      static_cast<std::int64_t>(a->shape(a->ndim() - 2))};
  const bool fits =
      method == solve::Method::qr ? problem.rows >= problem.n : problem.rows == problem.n;
  const bool is_shipped = problem.n > 1 || !solve::detail::is_spectral(method);
  if (fits && is_shipped && solve::detail::can_be_generated(problem)) return problem;
  return {};
}

nb::object run(const Family& solvers, BoundCall& bound, const solve::Problem& problem, Call& call,
               bool is_tensor, bool check) {
  const Array& a = *bound.arrays[0];
  const Array* const b = bound.arrays[1];
  const auto [batch, rhs] = std::pair(bound.dimensions[0], bound.dimensions[1]);
  Problem axes(solvers);
  axes.axes[0].value = static_cast<std::uint64_t>(problem.method);
  axes.axes[1].value = static_cast<std::uint64_t>(problem.type);
  axes.axes[2].value = problem.n;
  axes.axes[3].value = problem.rows;
  const detail::ErasedPlan plan = axes.plan(call.context(), {batch, 0, rhs});

  std::array<std::size_t, detail::kMaxRank> shape = {};
  const std::size_t leading = a.ndim() - 2;
  for (std::size_t axis = 0; axis < leading; ++axis) shape[axis] = a.shape(axis);
  shape[leading] = problem.n;
  shape[leading + 1] = b != nullptr ? rhs : problem.n;
  const auto arguments = declared::kOperations[bound.operation].arguments;
  const std::size_t at_info = arguments.size() - 3;
  nb::list results;
  for (std::size_t i = b != nullptr ? 2 : 1; i < at_info; ++i) {
    if (arguments[i].role != declared::out || arguments[i].element_axis < 0) return nb::none();
    const std::size_t ndim = b != nullptr ? b->ndim() : leading + arguments[i].shape.size() - 1;
    const Call::Result made = call.empty(std::span(shape).first(ndim), a.element());
    bound.arrays[i] = made.array;
    results.append(made.object);
  }
  const Call::Result info = call.empty({batch}, Element::i32);
  bound.arrays[at_info] = info.array;
  const int most = embedding_bag::detail::kHasThreads ? solve::kMaxThreads : 1;
  const bool has_threads = is_tensor && call.device() == kCpu;
  bound.scalars[at_info + 1].bits = has_threads ? std::min(Torch::get()->threads(), most) : 1;
  bound.scalars[at_info + 2].bits = check ? 1 : 0;
  run_on(call.stream(), [&](const cuda::Stream* on) { return solvers.run(*plan, bound, on); });
  if (!is_tensor && bound.arrays[at_info - 1]->ndim() == 0) {  // NumPy gives scalars for these.
    for (std::size_t i = 0; i < results.size(); ++i)
      results[i] = nb::object(results[i][nb::tuple()]);
  }
  return results;
}

}  // namespace

nb::object run_plain_linalg(const Family& solvers, std::size_t operation, std::size_t method,
                            bool check, nb::handle a, nb::handle b) {
  if (operation >= std::size(declared::kOperations) || method >= std::size(declared::kMethods)) {
    throw nb::index_error();
  }
  const std::optional<Lead> lead = lead_of(a, b);
  if (!lead) return nb::none();
  Call call(*lead, Py_True);
  BoundCall bound{operation, call.memory()};
  const Array* const matrices = bound.arrays[0] = call.direct(a);
  const auto problem = problem_of(static_cast<solve::Method>(method), matrices);
  if (!problem) return nb::none();
  const std::size_t batch = bound.dimensions[0] = matrices->size() / (problem->rows * problem->n);
  if (static_cast<declared::Operation>(operation) == declared::Operation::solve) {
    const Array* const columns = bound.arrays[1] = call.direct(b);
    if (!are_columns_for(*matrices, columns)) return nb::none();
    bound.dimensions[1] = columns->size() / (batch * problem->rows);
    // Python makes a lone system's columns systems, which a GPU or threads can share out.
    if (batch == 1 && lead->is_tensor && bound.dimensions[1] > kMostLoneColumns) return nb::none();
  }
  try {
    return run(solvers, bound, *problem, call, lead->is_tensor, check);
  } catch (const Error&) {
    if (PyErr_Occurred() != nullptr) throw;  // A signal's handler has stopped the call.
    return nb::none();
  }
}

}  // namespace kernstamp::python
