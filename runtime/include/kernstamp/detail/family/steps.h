// What the plan of a user's family owns, and the steps of its calls.
#pragma once

#include <concepts>
#include <new>
#include <optional>
#include <stdexcept>

#include "kernstamp/detail/entry.h"
#include "kernstamp/detail/skeleton.h"
#include "kernstamp/detail/uploads.h"
#include "kernstamp/detail/workspace.h"
#include "kernstamp/family/checks.h"

namespace kernstamp::detail {

// A family that the generator printed derives from this. pack/family.h.j2 has its other members.
struct DeclaredFamily {};

template <class F>
concept Declared = std::derived_from<F, DeclaredFamily>;

template <class Operation, class F>
concept OperationOf = Declared<F> && std::derived_from<F, typename Operation::Family>;

template <class F>
struct Planned {
  Planned(const Context& /*context*/, const typename F::Problem& own) : problem(own) {}
  static Status set_up() { return {}; }

  typename F::Problem problem;
};

template <Declared F>
struct Planned<F> {
  Planned(const Context& context, const typename F::Problem& own)
      : problem(own), uploads(context) {}

  Status set_up() {
    try {
      return F::start_call(problem, state, uploads, call);
    } catch (const std::bad_alloc&) {
      return {Code::out_of_memory, "there is no room for the plan's state"};
    } catch (const std::exception& error) {
      return Status::with_text(Code::invalid_argument, error.what()).about("setup");
    }
  }

  typename F::Problem problem;
  typename F::State state;
  Uploads uploads;
  typename F::Call call = {};  // It has the axes and the state, and each call adds its arguments.
};

template <class F, class Operation>
struct FamilySteps {
  using Call = std::optional<typename F::Call>;

  const Planned<F>& planned;
  const Operation& operation;

  Status prepare(Place place, Call& call) const {
    family::Checks checks(place);
    if constexpr (Declared<F>) {
      F::prepare(operation, checks, call.emplace(planned.call));
    } else {
      call.emplace(F::prepare(planned.problem, operation, checks));
    }
    return checks.status().ok() ? Status() : checks.status();
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): prepare() has made the call
  static Sizes sizes(const Call& call) {
    if constexpr (Declared<F>) {
      return Operation::sizes(*call);
    } else if constexpr (requires { F::sizes(*call); }) {
      return F::sizes(*call);
    } else {
      return {};
    }
  }

  Status on_cpu(const Selection& plan, Call& call) const {
    Workspace workspace;
    KERNSTAMP_TRY(divide(workspace, *call));
    FaultGate gate = {};
    FaultRecord record = {};
    report_to({&gate, &record, describer(), 0}, *call);
    plan.entry_as<HostEntry<typename F::Call>>().run(*call);
    return record.describe != nullptr ? record.describe(record.fault) : Status();
  }

  Status on_gpu(const Selection& plan, Call& call, Queue& queue) const {
    Workspace workspace(&queue);
    KERNSTAMP_TRY(divide(workspace, *call));
    return queue.launch(describer(), [&](const Launch& launch) {
      report_to(launch.faults, *call);
      return plan.entry_as<DeviceEntry<typename F::Call>>().run(*call, launch);
    });
  }

  [[nodiscard]] Result<std::size_t> workspace_bytes(Place place) const {
    Call call;
    KERNSTAMP_TRY(prepare(place, call));
    if constexpr (kHasScratch) {
      return Workspace::bytes_for([&](Arena& arena) { Operation::lay_out(arena, *call); });
    } else {
      return std::size_t{0};
    }
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

 private:
  static constexpr bool kHasScratch = Declared<F> && requires { &Operation::lay_out; };
  static constexpr bool kHasFaults = Declared<F> && requires { &F::describe; };

  Status divide(Workspace& workspace, typename F::Call& call) const {
    if constexpr (kHasScratch) {
      const auto lay_out = [&](Arena& arena) { return Operation::lay_out(arena, call), true; };
      return workspace.divide(operation.workspace, lay_out).status();
    } else {
      return {};
    }
  }

  static DescribeFault describer() {
    if constexpr (kHasFaults) {
      return F::describe;
    } else {
      return nullptr;
    }
  }

  static void report_to(const FaultSink& sink, typename F::Call& call) {
    if constexpr (kHasFaults) call.faults = {sink};
  }
};

}  // namespace kernstamp::detail
