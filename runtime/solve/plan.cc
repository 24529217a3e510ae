#include <array>
#include <string>

#include "kernstamp/detail/skeleton.h"
#include "kernstamp/detail/solve/types.h"
#include "kernstamp/solve.h"
#include "solve/pieces.h"
#include "solve/reference.h"
#include "solve/slices.h"
#include "solve/validate.h"
#include "solve/vendor.h"

namespace kernstamp::solve {
namespace {

namespace core = kernstamp::detail;

using Axes = std::array<core::ProblemAxis, 3>;

// An any-size kernel would match a larger n too, so these problems name their engine.
Result<core::Selection> choose_engine(const Context& context, const Axes& axes,
                                      const Options& options) {
  const bool on_gpu = core::ContextAccess::state(context).device != nullptr;
  const std::string engine = on_gpu ? detail::kVendorName : detail::kReferenceName;
  const std::string why =
      "kernels are generated only for real numbers, to n = " + std::to_string(kMaxGeneratedSize) +
      " for LU and Cholesky and to n = " + std::to_string(kMaxGeneratedColumns) +
      " for other methods";
  if (!options.kernel.empty() && options.kernel != engine) {
    return Status::with_text(Code::invalid_argument,
                             options.kernel + " cannot run this problem: " + why)
        .blame("kernel");
  }
  if (options.kernel.empty() && options.require_specialised) {
    return Status::with_text(Code::not_found, "a specialised kernel is required, but " + why)
        .blame("require_specialised");
  }
  Result<core::Selection> chosen = core::choose(context, detail::kReference, axes, {engine});
  if (chosen.status().code() == Code::not_found) {
    return Status::with_text(Code::not_found,
                             why + "; for other problems on a GPU, link " +
                                 "kernstamp::cusolver and call its register_kernels");
  }
  if (chosen.ok() && options.kernel.empty()) {
    chosen->choice = on_gpu ? Choice::vendor : Choice::reference;
    chosen->reason = (on_gpu ? "cuSOLVER, because " : "the scalar reference, because ") + why;
  }
  return chosen;
}

Status describe_failure(const core::Fault& /*fault*/) { return detail::failed_system(); }

struct Steps {
  using Call = detail::Call;

  const Problem& problem;
  const Operation& operation;
  int threads = 1;
  bool has_faults = false;

  Status prepare(core::Place place, Call& call) const {
    if (threads != 1) KERNSTAMP_TRY(detail::check_threads(threads));
    return detail::make_call(problem, operation, place, call);
  }

  static Sizes sizes(const Call& call) {
    return {static_cast<std::uint64_t>(call.batch), 0, static_cast<std::uint64_t>(call.rhs)};
  }

  Status on_cpu(const core::Selection& plan, Call& call) const {
    if (call.batch == 0) return {};
    return detail::run_in_slices(problem, static_cast<const detail::CpuEntry*>(plan.entry), call,
                                 threads);
  }

  Status on_gpu(const core::Selection& plan, Call& call, core::Queue& queue) const {
    if (call.batch == 0) return {};
    if (plan.kernel == detail::kVendorName) {
      if (has_faults) return {Code::unavailable, "cuSOLVER reports a failure only in `info`"};
      return plan.entry_as<detail::VendorEntry>().run(problem, call, queue);
    }
    const auto run = [&](Call own) {
      return queue.launch(has_faults ? describe_failure : nullptr, [&](const core::Launch& launch) {
        if (has_faults) own.faults = launch.faults;
        return plan.entry_as<detail::CudaEntry>().run(own, launch);
      });
    };
    if (problem.method != Method::qr) return run(call);
    // A few systems with many columns would otherwise leave most of the GPU idle.
    constexpr int kColumnsEach = 16;
    constexpr std::int64_t kFewSystems = 1 << 14;
    if (call.rhs > kColumnsEach && call.batch < kFewSystems) {
      call.columns_each = kColumnsEach;
      KERNSTAMP_TRY(queue.zero(call.info, call.batch * sizeof *call.info));
    }
    return detail::run_in_pieces(call, detail::element_bytes(problem.type), &queue, run);
  }
};

}  // namespace

const char* to_string(Type type) {
  constexpr std::array kNames = {"f32", "f64", "c64", "c128"};
  return type <= Type::c128 ? kNames[static_cast<std::size_t>(type)] : "unknown";
}

const char* to_string(Method method) {
  constexpr std::array kNames = {"lu", "cholesky", "qr", "eigh", "svd"};
  return method <= Method::svd ? kNames[static_cast<std::size_t>(method)] : "unknown";
}

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(detail::check_problem(problem));
  const Axes axes = {{{"method", to_string(problem.method)},
                      {"type", to_string(problem.type)},
                      {"n", std::to_string(problem.n)}}};
  const bool on_gpu = core::ContextAccess::state(context).device != nullptr;
  if (on_gpu && detail::is_spectral(problem.method) && !detail::can_be_generated(problem)) {
    return core::refuse("n", "it is {n}, but on a GPU eigh and the SVD take at most {limit}",
                        problem.n, kMaxGeneratedColumns);
  }
  KERNSTAMP_ASSIGN(core::Selection chosen,
                   detail::can_be_generated(problem)
                       ? core::select(context, detail::kReference, axes, options)
                       : choose_engine(context, axes, options));
  if (detail::is_spectral(problem.method) && chosen.kernel == detail::kVendorName) {
    return Status(Code::not_found, "eigh and the SVD need a generated kernel on a GPU");
  }
  if (chosen.choice == Choice::any_size && chosen.kernel == detail::kVendorName) {
    chosen.choice = Choice::vendor;
    chosen.reason = "cuSOLVER, because no generated kernel for this problem is registered";
  }
  return Plan(std::move(chosen), problem);
}

Status Plan::run(const Operation& operation, int threads) const noexcept {
  return core::run_steps(selection(), Steps{problem_, operation, threads});
}

Status Plan::run(const Operation& operation, const cuda::Stream& stream) const noexcept {
  return core::run_steps(selection(), Steps{problem_, operation}, stream);
}

Status detail::run_with_faults(const Plan& plan, const Operation& operation,
                               const cuda::Stream& stream) noexcept {
  return core::run_steps(plan.selection(), Steps{plan.problem_, operation, 1, true}, stream);
}

}  // namespace kernstamp::solve
