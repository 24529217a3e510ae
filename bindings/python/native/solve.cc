// Declares the solvers to the general binding, and runs the sparse solver.
#include <dlfcn.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <tuple>

#include "cusolver_libraries.h"
#include "cusolver_plugin.h"
#include "device.h"
#include "families.h"
#include "family.h"
#include "kernstamp/detail/checks.h"
#include "linalg.h"
#include "settings.h"
#include "solve/validate.h"
#include "solve/vendor.h"
#include "solve_signature.h"

namespace kernstamp::python {
namespace {

using solve::Input;
using solve::Output;
using solve::detail::Numbers;

// The plugin is loaded on first use, and never unloaded. This needs the GIL.
const CusolverPlugin& plugin() {
  static const CusolverPlugin* loaded = nullptr;
  if (loaded != nullptr) return *loaded;
  Dl_info extension{};
  dladdr(static_cast<const void*>(&loaded), &extension);
  const auto path = std::filesystem::path(extension.dli_fname).replace_filename("_cusolver.so");
  if (!exists(path))
    throw Error({Code::unavailable, "this needs cuSOLVER, and the package was built without it"});
  load_cusolver_libraries();
  if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    loaded = static_cast<const CusolverPlugin*>(dlsym(library, "kernstamp_cusolver"));
  }
  if (loaded != nullptr) return *loaded;
  throw Error(Status::with_text(
      Code::unavailable, std::string("this needs cuSOLVER, which did not load: ") + dlerror()));
}

solve::Type type_of(const Array& array) {
  if (array.element() == Element::f32) return solve::Type::f32;
  if (array.element() == Element::f64) return solve::Type::f64;
  return array.element() == Element::c64 ? solve::Type::c64 : solve::Type::c128;
}

// Returns the layout of a 3-D array, if kernels can read it as it is.
std::optional<solve::Layout> layout_of(const Array& array) {
  if (array.dense()) return solve::Layout{};
  const auto item = static_cast<std::int64_t>(array.item_bytes());
  std::size_t steps[3] = {};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t bytes = array.shape(axis) > 1 ? array.stride_bytes(axis) : 0;
    if (bytes < 0 || bytes % item != 0) return std::nullopt;
    steps[axis] = static_cast<std::size_t>(bytes / item);
  }
  if (!detail::is_aligned(array.data(), array.item_bytes())) return std::nullopt;
  for (const auto& [order, slow, fast] :
       {std::tuple{solve::Order::row_major, 1, 2}, {solve::Order::column_major, 2, 1}}) {
    if ((array.shape(fast) == 1 || steps[fast] == 1) &&
        (array.shape(slow) == 1 || steps[slow] >= array.shape(fast))) {
      return solve::Layout{order, steps[slow], steps[0]};
    }
  }
  return std::nullopt;
}

// The array is dense, or has a layout.
Numbers numbers_in(const Array& array, detail::Place place) {
  std::size_t reach = array.size() == 0 ? 0 : 1;
  for (std::size_t axis = 0; reach != 0 && axis < array.ndim(); ++axis) {
    reach += (array.shape(axis) - 1) * static_cast<std::size_t>(array.stride_bytes(axis)) /
             array.item_bytes();
  }
  return {{array.data(), reach, array.item_bytes(), place},
          type_of(array),
          layout_of(array).value_or(solve::Layout{})};
}

using solve_signature::Operation;

class Solvers final : public Family {
 public:
  Solvers() : Family(solve_signature::kSignature) {}

  [[nodiscard]] bool reads(const Array& input) const override {
    return input.ndim() == 3 ? layout_of(input).has_value() : input.dense();
  }

  [[nodiscard]] detail::ErasedPlan plan(const Context& context, const AxisValues& axes,
                                        const Options& options) const override {
    const solve::Problem problem{
        static_cast<solve::Type>(axes[1]), static_cast<solve::Method>(axes[0]),
        static_cast<std::int64_t>(axes[2]), static_cast<std::int64_t>(axes[3])};
    solve::register_kernels(context).throw_if_error();
    Result<solve::Plan> made = solve::plan(context, problem, options);
    // The vendor's libraries are large, so they load only for a problem that has no kernel.
    if (place_of(context) != detail::kHost && made.status().code() == Code::not_found &&
        !solve::detail::is_spectral(problem.method) &&
        (options.kernel.empty() || options.kernel == solve::detail::kVendorName)) {
      plugin().register_kernels(context).throw_if_error();
      made = solve::plan(context, problem, options);
    }
    return std::make_shared<const solve::Plan>(std::move(made).value());
  }

  Status run(const detail::PlanBase& erased, const BoundCall& call,
             const cuda::Stream* stream) const override {
    const std::size_t count = signature().operations[call.operation].arguments.size();
    const auto threads = static_cast<int>(call.scalars[count - 2].bits);
    const bool checks = call.scalars[count - 1].bits != 0;
    KERNSTAMP_TRY(solve::detail::check_threads(threads));
    if (static_cast<Operation>(call.operation) == Operation::cholesky) {
      KERNSTAMP_TRY(clear(*call.arrays[1], call.place, stream));
    }
    const auto& plan = static_cast<const solve::Plan&>(erased);
    const solve::Operation operation = operation_of(call);
    if (stream != nullptr) {
      return checks ? solve::detail::run_with_faults(plan, operation, *stream)
                    : plan.run(operation, *stream);
    }
    KERNSTAMP_TRY(plan.run(operation, threads));
    if (!checks) return {};
    std::int32_t any = 0;
    const auto info = call.arrays[count - 3]->view<const std::int32_t>();
    for (std::size_t i = 0; i < info.size(); ++i) any |= info.data()[i];
    return any == 0 ? Status() : solve::detail::failed_system();
  }

 private:
  static solve::Operation operation_of(const BoundCall& call) {
    const auto in = [&](int i) { return Input(numbers_in(*call.arrays[i], call.place)); };
    const auto out = [&](int i) { return Output(numbers_in(*call.arrays[i], call.place)); };
    const auto words = [&](int i) { return call.arrays[i]->view<std::int32_t>(call.place); };
    const std::size_t batch = call.dimensions[0], rhs = call.dimensions[1];
    switch (static_cast<Operation>(call.operation)) {
      case Operation::solve:
        return solve::Solve{batch, in(0), in(1), out(2), rhs, words(3)};
      case Operation::lu:
        return solve::Factor{batch, in(0), out(1), words(2), words(3)};
      case Operation::cholesky:
        return solve::Factor{batch, in(0), out(1), {}, words(2)};
      case Operation::solve_lu:
        return solve::SolveFactored{batch, in(0), words(1), in(2), out(3), rhs, words(4)};
      case Operation::solve_cholesky:
        return solve::SolveFactored{batch, in(0), {}, in(1), out(2), rhs, words(3)};
      case Operation::invert:
        return solve::Invert{batch, in(0), out(1), words(2)};
      case Operation::log_determinant:
        return solve::LogDeterminant{batch, in(0), out(2), out(1), words(3)};
      case Operation::determinant:
        return solve::Determinant{batch, in(0), out(1), words(2)};
      case Operation::eigh:
        return solve::Eigh{batch, in(0), out(1), out(2), words(3)};
      case Operation::svd:
        return solve::Svd{batch, in(0), out(1), out(2), out(3), words(4)};
      default:
        return solve::Svd{batch, in(0), {}, out(1), {}, words(2)};
    }
  }

  // Cholesky writes one triangle alone.
  static Status clear(const Array& factors, detail::Place place, const cuda::Stream* stream) {
    const View<std::byte> bytes = factors.view<std::byte>();
    if (bytes.empty()) return {};
    if (stream == nullptr) return std::memset(bytes.data(), 0, bytes.size()), Status();
    KERNSTAMP_ASSIGN(detail::Queue* const queue, detail::queue_for(place, *stream));
    return queue->zero(bytes.data(), bytes.size());
  }
};

// The arrays are dense. They are only copied, and CUDA itself knows which are on the GPU.
void solve_sparse(nb::handle method, const Array& row_offsets, const Array& columns,
                  const Array& values, const Array& b, const Array& x, Stream& stream) {
  const cusolver::SparseSystem system{
      method.is_none() ? std::nullopt : std::optional(enumerator<solve::Method>("method", method)),
      row_offsets.view<const std::int32_t>(),
      columns.view<const std::int32_t>(),
      Input(numbers_in(values, detail::kHost)),
      Input(numbers_in(b, detail::kHost)),
      Output(numbers_in(x, detail::kHost))};
  const CusolverPlugin& loaded = plugin();
  stream.run([&](const cuda::Stream& on) { return loaded.solve_sparse(system, on); });
}

}  // namespace

void bind_solve(nb::module_& module) {
  static const Family& solvers = *new Solvers;
  module.def("solvers", []() -> const Family& { return solvers; }, nb::rv_policy::reference);
  module.def(
      "run_plain_linalg",
      [](std::size_t operation, std::size_t method, bool check, nb::handle a, nb::handle b) {
        return nb::borrow<nb::any>(run_plain_linalg(solvers, operation, method, check, a, b));
      },
      kArg, kArg, kArg, kOrNone, kOrNone);
  module.def("solve_sparse", solve_sparse, kOrNone, kArg, kArg, kArg, kArg, kArg, kArg);
  module.def("load_cusolver", [] { plugin(); });
}

}  // namespace kernstamp::python
