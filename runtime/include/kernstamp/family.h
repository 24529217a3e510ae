// Plans for a family of your own. docs/new-family.md is the tutorial. `F` is a struct with:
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
#include <string>
#include <utility>
#include <vector>

#include "kernstamp/context.h"
#include "kernstamp/cuda.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/entry.h"
#include "kernstamp/detail/queue.h"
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

template <class F>
class Plan : public detail::PlanBase {
 public:
  using Problem = typename F::Problem;
  using Args = typename F::Args;

  [[nodiscard]] const Problem& problem() const noexcept { return problem_; }

  // On the CPU.
  Status run(const Args& args) const noexcept {
    if (target() == Target::cuda) return detail::needs_a_stream();
    Checks checks(detail::kHost);
    const Call call = F::prepare(problem_, args, checks);
    KERNSTAMP_TRY(checks.status());
    note(call);
    entry<detail::HostEntry<Call>>().run(call);
    return {};
  }

  // On a GPU: queues the work.
  Status run(const Args& args, const cuda::Stream& stream) const noexcept {
    KERNSTAMP_ASSIGN(detail::Queue* const queue, detail::queue_for(selection(), stream));
    Checks checks(queue->place());
    const Call call = F::prepare(problem_, args, checks);
    KERNSTAMP_TRY(checks.status());
    note(call);
    return queue->launch(nullptr, [&](const detail::Launch& launch) {
      return entry<detail::DeviceEntry<Call>>().run(call, launch);
    });
  }

 private:
  using Call = typename F::Call;

  friend Result<Plan> plan<F>(const Context&, const Problem&, const Options&);
  Plan(detail::Selection selection, Problem problem)
      : PlanBase(std::move(selection)), problem_(std::move(problem)) {}

  void note(const Call& call) const noexcept {
    if constexpr (requires { F::sizes(call); }) selection().note([&] { return F::sizes(call); });
  }

  template <class Entry>
  [[nodiscard]] const Entry& entry() const noexcept {
    return *static_cast<const Entry*>(selection().entry);
  }

  Problem problem_;
};

template <class F>
Result<Plan<F>> plan(const Context& context, const typename F::Problem& problem,
                     const Options& options) {
  KERNSTAMP_ASSIGN(const Axes& axes, Result<Axes>(F::axes(problem)));
  const std::vector<detail::ProblemAxis> place(axes.begin(), axes.end());

  static constexpr detail::HostEntry<typename F::Call> kEntry = {.run = &F::reference};
  static constexpr detail::KernelCode kCode = {&kEntry};
  const std::string name = std::string(F::kName).append(".reference.scalar");
  const detail::Kernel kernel = {name.c_str(), Target::scalar, nullptr, 0, &kCode};
  const detail::Pack reference = {detail::kPackVersion, "reference", F::kName, &kernel, 1};

  KERNSTAMP_ASSIGN(detail::Selection selection, detail::choose(context, reference, place, options));
  const std::type_info* theirs = static_cast<const detail::EntryHead*>(selection.entry)->call;
  if (theirs != nullptr && kEntry.head.call != nullptr && *theirs != *kEntry.head.call) {
    return Status::with_text(Code::invalid_argument,
                             selection.kernel + " takes another type than this family's Call; " +
                                 "check kName, and the function that its template exports");
  }
  detail::start_trace(selection, F::kName, place);
  return Plan<F>(std::move(selection), problem);
}

}  // namespace kernstamp::family
