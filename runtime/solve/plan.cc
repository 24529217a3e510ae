#include <algorithm>
#include <array>
#include <string>

#include "core/interrupt.h"
#include "kernstamp/detail/skeleton.h"
#include "kernstamp/detail/solve/types.h"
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

// Listens for an interrupt between slices of the batch, which take some hundredths of a second.
Status run_in_slices(const detail::CpuEntry& entry, detail::Call call, std::size_t element_bytes) {
  constexpr std::int64_t kProductsInSlice = std::int64_t{1} << 27;
  constexpr std::int64_t kWidestGroup = 8;
  const std::int64_t each = std::int64_t{call.n + 2} * (call.n + 2) * (call.n + call.rhs);
  const std::int64_t slice = (kProductsInSlice / kWidestGroup / each + 1) * kWidestGroup;
  const auto skip = [&](void*& data, std::int64_t stride) {
    if (data != nullptr) data = static_cast<std::byte*>(data) + slice * stride * element_bytes;
  };
  call.interrupted = core::interrupted;
  for (std::int64_t left = call.batch;; left -= slice) {
    call.batch = std::min(slice, left);
    entry.run(call);
    if (left <= slice || core::interrupted()) return core::unless_interrupted();
    for (detail::Strided* own : {&call.a, &call.factors, &call.b, &call.x})
      skip(own->data, own->system);
    skip(call.log_abs, 1);
    skip(call.sign, 1);
    if (call.pivots != nullptr) call.pivots += slice * call.n;
    call.info += slice;
  }
}

struct Steps {
  using Call = detail::Call;

  const Problem& problem;
  const Operation& operation;

  Status prepare(core::Place place, Call& call) const {
    return detail::make_call(problem, operation, place, call);
  }

  static Sizes sizes(const Call& call) {
    return {static_cast<std::uint64_t>(call.batch), 0, static_cast<std::uint64_t>(call.rhs)};
  }

  Status on_cpu(const core::Selection& plan, Call& call) const {
    static_assert(detail::kScratchBytes <= core::Workspace::kBlockBytes);
    if (call.batch == 0) return {};
    if (plan.entry == nullptr) return detail::run_reference(problem, call);
    core::Workspace workspace;
    if (call.n > detail::kLargestWithoutScratch) {
      KERNSTAMP_ASSIGN(call.scratch, workspace.take({}, detail::kScratchBytes));
    }
    return run_in_slices(plan.entry_as<detail::CpuEntry>(), call,
                         detail::element_bytes(problem.type));
  }

  Status on_gpu(const core::Selection& plan, const Call& call, core::Queue& queue) const {
    if (call.batch == 0) return {};
    if (plan.kernel == detail::kVendorName) {
      return plan.entry_as<detail::VendorEntry>().run(problem, call, queue);
    }
    return queue.launch(nullptr, [&](const core::Launch& launch) {
      return plan.entry_as<detail::CudaEntry>().run(call, launch);
    });
  }
};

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
  KERNSTAMP_ASSIGN(core::Selection chosen,
                   detail::can_be_generated(problem)
                       ? core::select(context, detail::kReference, axes, options)
                       : choose_engine(context, axes, options));
  if (chosen.choice == Choice::any_size && chosen.kernel == detail::kVendorName) {
    chosen.choice = Choice::vendor;
    chosen.reason = "cuSOLVER, because no generated kernel for this problem is registered";
  }
  return Plan(std::move(chosen), problem);
}

Status Plan::run(const Operation& operation) const noexcept {
  return core::run_steps(selection(), Steps{problem_, operation});
}

Status Plan::run(const Operation& operation, const cuda::Stream& stream) const noexcept {
  return core::run_steps(selection(), Steps{problem_, operation}, stream);
}

}  // namespace kernstamp::solve
