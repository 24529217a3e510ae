// Every family's `run` is one of these. They refuse the wrong kind of device, have the family check
// its arguments, note the call in a trace, and let the family start its kernel. `Steps` has:
//
//   Call                                                what the kernels take
//   Status prepare(Place, Call&)                        checks the arguments, and reads no data
//   Sizes sizes(const Call&)                            what a trace records
//   Status on_cpu(const Selection&, Call&)
//   Status on_gpu(const Selection&, Call&, Queue&)
//
// A family whose trace also describes a call's data has these in place of `sizes`:
//
//   void note(Trace&, const Call&)
//   void note(Trace&, const Call&, Queue&)
#pragma once

#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/plan.h"

namespace kernstamp::detail {

inline Status needs_a_stream() noexcept {
  return Status(Code::invalid_argument, "the plan runs on a GPU, so run needs a stream")
      .blame("stream");
}

template <class Steps, class... OnGpu>
[[gnu::always_inline]] inline void note_call(const Selection& plan, const Steps& steps,
                                             const typename Steps::Call& call, OnGpu&... queue) {
  if constexpr (requires { steps.note(*plan.trace, call, queue...); }) {
    if (plan.trace != nullptr) [[unlikely]]
      steps.note(*plan.trace, call, queue...);
  } else {
    plan.note([&] { return steps.sizes(call); });
  }
}

template <class Steps>
[[gnu::always_inline]] inline Status run_steps(const Selection& plan, const Steps& steps) {
  if (plan.target == Target::cuda) return needs_a_stream();
  typename Steps::Call call;
  KERNSTAMP_TRY(steps.prepare(kHost, call));
  note_call(plan, steps, call);
  return steps.on_cpu(plan, call);
}

template <class Steps>
Status run_steps(const Selection& plan, const Steps& steps, const cuda::Stream& stream) {
  KERNSTAMP_ASSIGN(Queue* const queue, queue_for(plan, stream));
  typename Steps::Call call{};
  KERNSTAMP_TRY(steps.prepare(queue->place(), call));
  note_call(plan, steps, call, *queue);
  return steps.on_gpu(plan, call, *queue);
}

}  // namespace kernstamp::detail
