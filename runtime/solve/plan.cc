#include <array>
#include <string>

#include "kernstamp/detail/queue.h"
#include "kernstamp/solve.h"
#include "solve/reference.h"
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
  const std::string why = "kernels are generated only for real LU and Cholesky, to n = " +
                          std::to_string(kMaxGeneratedSize);
  if (!options.kernel.empty() && options.kernel != engine) {
    return Status::with_text(Code::invalid_argument,
                             options.kernel + " cannot run this problem: " + why);
  }
  if (options.kernel.empty() && options.require_specialised) {
    return Status::with_text(Code::not_found, "a specialised kernel is required, but " + why);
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

Sizes sizes_of(const detail::Call& call) {
  return {static_cast<std::uint64_t>(call.batch), 0, static_cast<std::uint64_t>(call.rhs)};
}

}  // namespace

const char* to_string(Type type) {
  constexpr std::array kNames = {"f32", "f64", "c64", "c128"};
  return type <= Type::c128 ? kNames[static_cast<std::size_t>(type)] : "unknown";
}

const char* to_string(Method method) {
  constexpr std::array kNames = {"lu", "cholesky", "qr"};
  return method <= Method::qr ? kNames[static_cast<std::size_t>(method)] : "unknown";
}

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(detail::check_problem(problem));
  const Axes axes = {{{"method", to_string(problem.method)},
                      {"type", to_string(problem.type)},
                      {"n", std::to_string(problem.n)}}};
  Result<core::Selection> chosen = detail::can_be_generated(problem)
                                       ? core::choose(context, detail::kReference, axes, options)
                                       : choose_engine(context, axes, options);
  KERNSTAMP_TRY(chosen.status());
  if (chosen->choice == Choice::any_size && chosen->kernel == detail::kVendorName) {
    chosen->choice = Choice::vendor;
    chosen->reason = "cuSOLVER, because no generated kernel for this problem is registered";
  }
  if (detail::can_be_generated(problem))
    core::start_trace(*chosen, detail::kReference.family, axes);
  return Plan(*std::move(chosen), problem);
}

Status Plan::run(const Operation& operation) const noexcept {
  if (target() == Target::cuda) return core::needs_a_stream();
  detail::Call call;
  KERNSTAMP_TRY(detail::make_call(problem_, operation, core::kHost, call));
  if (call.batch == 0) return {};
  selection().note([&] { return sizes_of(call); });
  if (selection().entry == nullptr) return detail::run_reference(problem_, call);
  static_cast<const detail::CpuEntry*>(selection().entry)->run(call);
  return {};
}

Status Plan::run(const Operation& operation, const cuda::Stream& stream) const noexcept {
  const Result<core::Queue*> queue = core::queue_for(selection(), stream);
  KERNSTAMP_TRY(queue.status());
  detail::Call call;
  KERNSTAMP_TRY(detail::make_call(problem_, operation, (*queue)->place(), call));
  if (call.batch == 0) return {};
  selection().note([&] { return sizes_of(call); });
  if (kernel() == detail::kVendorName) {
    return static_cast<const detail::VendorEntry*>(selection().entry)->run(problem_, call, **queue);
  }
  return (*queue)->launch(nullptr, [&](const core::Launch& launch) {
    return static_cast<const detail::CudaEntry*>(selection().entry)->run(call, launch);
  });
}

}  // namespace kernstamp::solve
