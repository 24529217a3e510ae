#include <vector>

#include "fill/erased.h"
#include "handles.h"

using namespace kernstamp;

namespace {

using fill::detail::ErasedPlan;
using fill::detail::RangeRequest;

// Holds one call's plan and memory.
struct Run {
  Run(const ks_plan* handle, const ks_stream* stream)
      : plan(c::unwrap<ErasedPlan>(handle)), memory(handle, stream) {}

  [[nodiscard]] RangeRequest range(void* out, std::size_t count, const void* value) const {
    const auto& first_byte = c::required("value", static_cast<const std::byte*>(value));
    return {memory.extent("out", out, count, plan.element_bytes()), count,
            plan.bits_at(&first_byte)};
  }

  const ErasedPlan& plan;
  c::Memory memory;
};

RangeRequest request_at(const void* list, std::size_t i) {
  return static_cast<const RangeRequest*>(list)[i];
}

}  // namespace

ks_status ks_fill_plan(const ks_context* context, size_t element_bytes, const ks_options* options,
                       ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    return c::wrap(where, *ErasedPlan::make(where, element_bytes, c::read(options)));
  });
}

ks_status ks_fill_run(const ks_plan* plan, void* out, size_t count, const void* value,
                      ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const Run run(plan, stream);
    return run.plan.submit(run.range(out, count, value), run.memory.stream());
  });
}

ks_status ks_fill_run_pitched(const ks_plan* plan, void* out, size_t count, size_t rows,
                              size_t columns, size_t pitch, const void* value, ks_stream* stream,
                              ks_error** error) {
  return c::guarded(error, [&] {
    const Run run(plan, stream);
    const RangeRequest whole = run.range(out, count, value);
    const fill::detail::PitchedRequest request{whole.out, rows, columns, pitch, whole.value};
    return run.plan.submit(request, run.memory.stream());
  });
}

ks_status ks_fill_run_sequence(const ks_plan* plan, void* out, size_t count, uint64_t first,
                               ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const Run run(plan, stream);
    const detail::Extent extent = run.memory.extent("out", out, count, run.plan.element_bytes());
    return run.plan.sequence(extent, first, false, run.memory.stream());
  });
}

ks_status ks_fill_run_ranges(const ks_plan* plan, const ks_fill_range* ranges, size_t count,
                             ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const Run run(plan, stream);
    const detail::Extent given{ranges, count, sizeof(ks_fill_range)};
    if (!is_usable(given, detail::kHost, alignof(ks_fill_range))) {
      return unusable("ranges", given, detail::kHost, alignof(ks_fill_range));
    }
    std::vector<RangeRequest> requests(count);
    for (std::size_t i = 0; i < count; ++i) {
      try {
        requests[i] = run.range(ranges[i].out, ranges[i].count, ranges[i].value);
      } catch (const Error& refused) {
        return refused.status().within("range " + std::to_string(i));
      }
    }
    const detail::Extent list{requests.data(), count, sizeof(RangeRequest)};
    return run.plan.submit(fill::detail::list_request<request_at>(list), run.memory.stream());
  });
}
