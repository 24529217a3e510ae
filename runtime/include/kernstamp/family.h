// Plans for a family of your own. docs/new-family.md is the tutorial. The generator prints `F` from
// the family's operations. One that is written by hand is a struct with:
//
//   kName                                              the family's name, a literal
//   Problem, Args                                      what plan and run take
//   Call                                               plain data, which the kernels take
//   static Result<Axes> axes(const Problem&)           checks the problem, and places it
//   static Call prepare(const Problem&, const Args&, Checks&)
//   static void reference(const Call&)                 the plain scalar kernel
//   static Sizes sizes(const Call&)                    optional: what a trace records of a call
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/family/steps.h"
#include "kernstamp/family/checks.h"
#include "kernstamp/plan.h"
#include "kernstamp/status.h"
#include "kernstamp/view.h"

namespace kernstamp::family {

// Where a problem lies on one of the manifest's axes.
struct Axis : detail::ProblemAxis {
  Axis(const char* name, std::string word) : ProblemAxis{name, std::move(word)} {}
  template <std::integral Number>
  Axis(const char* name, Number number) : Axis(name, std::to_string(number)) {}
};

using Axes = std::vector<Axis>;

template <class F>
class Plan;

template <class F>
Result<Plan<F>> plan(const Context& context, const typename F::Problem& problem,
                     const Options& options = {});

// On a GPU, destroying the last copy of a plan that has state waits for the device.
template <class F>
class Plan : public detail::PlanBase {
 public:
  using Problem = typename F::Problem;
  using Args = typename F::Args;

  // Moving copies, so that no plan is ever empty.
  Plan(const Plan&) = default;
  Plan& operator=(const Plan&) = default;
  ~Plan() = default;

  [[nodiscard]] const Problem& problem() const noexcept { return planned_->problem; }

  // This plans the same problem again, and shares this plan's state.
  [[nodiscard]] Result<Plan> with(const Options& options) const {
    KERNSTAMP_ASSIGN(const Axes& axes, Result<Axes>(F::axes(problem())));
    return choose(selection().context, axes, planned_, options);
  }

  // On the CPU.
  Status run(const Args& args) const noexcept { return run_steps(selection(), steps(args)); }
  template <detail::OperationOf<F> Operation>
  Status run(const Operation& operation) const noexcept {
    return run_steps(selection(), steps(operation));
  }

  // On a GPU: queues the work. Faults in its data come from stream.synchronize().
  Status run(const Args& args, const cuda::Stream& stream) const noexcept {
    return run_steps(selection(), steps(args), stream);
  }
  template <detail::OperationOf<F> Operation>
  Status run(const Operation& operation, const cuda::Stream& stream) const noexcept {
    return run_steps(selection(), steps(operation), stream);
  }

  // A call with these arguments needs so long a workspace, or else borrows one.
  template <detail::OperationOf<F> Operation = Args>
  Result<std::size_t> workspace_bytes(const Operation& operation) const noexcept {
    return steps(operation).workspace_bytes(
        detail::ContextAccess::state(selection().context).place);
  }

 private:
  using Planned = std::shared_ptr<const detail::Planned<F>>;

  friend Result<Plan> plan<F>(const Context&, const Problem&, const Options&);
  Plan(detail::Selection selection, Planned planned)
      : PlanBase(std::move(selection)), planned_(std::move(planned)) {}

  static Result<Plan> choose(const Context& context, const Axes& axes, const Planned& planned,
                             const Options& options) {
    const std::vector<detail::ProblemAxis> place(axes.begin(), axes.end());
    static constexpr detail::HostEntry<typename F::Call> kEntry = {.run = &F::reference};
    const std::string name = std::string(F::kName).append(".reference.scalar");
    const detail::Reference reference(F::kName, name.c_str(), &kEntry);
    KERNSTAMP_ASSIGN(detail::Selection selection,
                     detail::select(context, reference, place, options));
    const std::type_info* theirs = selection.entry_as<detail::EntryHead>().call;
    if (theirs != nullptr && kEntry.head.call != nullptr && *theirs != *kEntry.head.call) {
      return Status::with_text(Code::invalid_argument,
                               selection.kernel + " takes another type than this family's Call; " +
                                   "check kName, and the function that its template exports");
    }
    return Plan(std::move(selection), planned);
  }

  template <class Operation>
  [[nodiscard]] detail::FamilySteps<F, Operation> steps(const Operation& operation) const noexcept {
    return {*planned_, operation};
  }

  Planned planned_;
};

template <class F>
Result<Plan<F>> plan(const Context& context, const typename F::Problem& problem,
                     const Options& options) {
  KERNSTAMP_ASSIGN(const Axes& axes, Result<Axes>(F::axes(problem)));
  // This comes first, so that a trace never has a problem which the family refuses.
  const auto planned = std::make_shared<detail::Planned<F>>(context, problem);
  KERNSTAMP_TRY(planned->set_up());

  return Plan<F>::choose(context, axes, planned, options);
}

}  // namespace kernstamp::family
