#include "kernstamp/detail/fill/plan.h"

#include <array>
#include <string>

#include "core/cpu.h"
#include "fill/reference.h"
#include "fill/validate.h"
#include "kernstamp/detail/skeleton.h"

namespace kernstamp::fill::detail {
namespace {

namespace core = kernstamp::detail;

ConstantCall call_for(const RangeRequest& request) {
  const std::size_t bytes = request.count * request.out.element_bytes;
  return {data_of(request.out), request.out.element_bytes, bytes, 1, bytes, request.value};
}

ConstantCall call_for(const PitchedRequest& request) {
  const auto& [out, rows, columns, pitch, value] = request;
  if (pitch == columns) return call_for(RangeRequest{out, rows * columns, value});
  const std::size_t width = out.element_bytes;
  return {data_of(out), width, columns * width, rows, pitch * width, value};
}

SequenceCall call_for(const SequenceRequest& request) {
  const std::size_t width = request.out.element_bytes;
  return {data_of(request.out), width, request.count * width, request.first};
}

ListCall call_for(const ListRequest& request) {
  return {request.items.data, request.items.size, request.range_at};
}

// An empty call reaches no kernel.
void run_on_cpu(const CpuEntry& entry, const PitchedRequest& request) {
  const ConstantCall call = call_for(request);
  if (call.rows != 0 && call.row_bytes != 0) entry.constant(call);
}

void run_on_cpu(const CpuEntry& entry, const SequenceRequest& request) {
  if (request.count != 0) entry.sequence(call_for(request));
}

void run_on_cpu(const CpuEntry& entry, const ListRequest& list) {
  for (std::size_t i = 0; i < list.items.size; ++i)
    detail::run_on_cpu(entry, list.request_at(list.items.data, i));
}

int start(const CudaEntry& entry, const ConstantCall& call, const Launch& launch) {
  return call.rows != 0 && call.row_bytes != 0 ? entry.constant(call, launch) : 0;
}

int start(const CudaEntry& entry, const SequenceCall& call, const Launch& launch) {
  return call.bytes != 0 ? entry.sequence(call, launch) : 0;
}

int start(const CudaEntry& entry, const ListCall& call, const Launch& launch) {
  return entry.list(call, launch);
}

Sizes sizes_of(const RangeRequest& request) { return {request.count}; }
Sizes sizes_of(const SequenceRequest& request) { return {request.count}; }
Sizes sizes_of(const PitchedRequest& request) { return {request.rows * request.columns}; }

Sizes sizes_of(const ListRequest& list) {
  Sizes sizes;
  for (std::size_t i = 0; i < list.items.size; ++i)
    sizes.batch += list.request_at(list.items.data, i).count;
  return sizes;
}

template <class Request>
struct Steps {
  // A request is cheap to turn into its call, and a list on the CPU becomes many.
  struct Call {};

  const Request& request;
  std::size_t alignment;

  Status prepare(core::Place place, Call& /*call*/) const {
    return validate(request, {place, alignment});
  }
  [[nodiscard]] Sizes sizes(const Call& /*call*/) const { return sizes_of(request); }

  Status on_cpu(const core::Selection& plan, const Call& /*call*/) const {
    run_on_cpu(plan.entry_as<CpuEntry>(), request);
    return {};
  }

  Status on_gpu(const core::Selection& plan, const Call& /*call*/, core::Queue& queue) const {
    return queue.launch(nullptr, [&](const Launch& launch) {
      return start(plan.entry_as<CudaEntry>(), call_for(request), launch);
    });
  }
};

}  // namespace

const StringStores kStringStores = [] {
  if (core::has_slow_streaming_stores()) return StringStores::always;
  if (core::has_quick_string_stores()) return StringStores::until_streaming;
  if (core::has_quick_distant_string_stores()) return StringStores::past_second_level;
  return StringStores::never;
}();

Result<core::Selection> choose(const Context& context, std::size_t element_bytes,
                               const Options& options) {
  const std::array<core::ProblemAxis, 1> axes = {{{"bits", std::to_string(8 * element_bytes)}}};
  return core::select(context, kReference, axes, options);
}

template <class Request>
Status UntypedPlan::submit(const Request& request, const cuda::Stream* stream) const noexcept {
  const Steps<Request> steps{request, alignment_};
  return stream != nullptr ? core::run_steps(selection(), steps, *stream)
                           : core::run_steps(selection(), steps);
}

template Status UntypedPlan::submit(const RangeRequest&, const cuda::Stream*) const noexcept;
template Status UntypedPlan::submit(const PitchedRequest&, const cuda::Stream*) const noexcept;
template Status UntypedPlan::submit(const SequenceRequest&, const cuda::Stream*) const noexcept;
template Status UntypedPlan::submit(const ListRequest&, const cuda::Stream*) const noexcept;

}  // namespace kernstamp::fill::detail
