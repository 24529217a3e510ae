#include "kernstamp/c/msm.h"

#include "handles.h"
#include "kernstamp/msm.h"

using namespace kernstamp;

struct ks_msm_bases {
  msm::Bases bases;
};

namespace {

// The structs had these sizes in the first release.
constexpr std::size_t kProblemBytes =
    offsetof(ks_msm_problem, max_workspace_bytes) + sizeof(size_t);
constexpr std::size_t kPointsBytes = offsetof(ks_msm_points, on_device) + sizeof(int64_t);
constexpr std::size_t kArgsBytes = offsetof(ks_msm_args, scalars_on_device) + sizeof(int64_t);

bool is_encoding(int32_t given) { return given >= 0 && given <= KS_POINT_ARKWORKS_COMPRESSED; }

msm::Encoding encoding_of(int32_t given) {
  if (!is_encoding(given)) c::refuse("encoding", "it is none of KS_POINT_...");
  return static_cast<msm::Encoding>(given);
}

template <class T>
View<T> view_of(const char* name, const ks_plan* plan, bool on_device, T* data, std::size_t size) {
  if (!on_device) return {data, size};
  if (c::unwrap<msm::Plan>(plan).target() != Target::cuda) {
    c::refuse(name, "it is said to be on the device, but the plan runs on the CPU");
  }
  return c::Memory(plan->context).view(name, data, size);
}

msm::Points read_points(const ks_plan* plan, const ks_msm_points* given) {
  const ks_msm_points own = c::read("points", given, kPointsBytes);
  const auto* data = static_cast<const std::byte*>(own.data);
  msm::Points points = {view_of("points", plan, own.on_device != 0, data, own.bytes),
                        encoding_of(own.encoding), own.stride_bytes};
  if (own.infinity_flag != 0) points.infinity_flag = own.infinity_flag;
  points.check = own.skip_checks == 0;
  return points;
}

msm::Args read_args(const ks_plan* plan, const ks_msm_args* given) {
  const ks_msm_args own = c::read("args", given, kArgsBytes);
  if (own.form < 0 || own.form > KS_SCALAR_MONTGOMERY)
    c::refuse("form", "it is none of KS_SCALAR_...");
  if (!detail::size_fits(own.scalar_count, msm::kScalarBytes)) {
    throw Error(detail::too_large("scalars", own.scalar_count, msm::kScalarBytes));
  }
  return {view_of("scalars", plan, own.scalars_on_device != 0,
                  static_cast<const std::byte*>(own.scalars), own.scalar_count * msm::kScalarBytes),
          static_cast<msm::ScalarForm>(own.form),
          own.first,
          std::max<std::size_t>(own.batch, 1),
          {static_cast<std::uint8_t*>(own.out), own.out_bytes},
          encoding_of(own.encoding),
          c::Memory(plan->context)
              .view("workspace", static_cast<std::byte*>(own.workspace), own.workspace_bytes)};
}

}  // namespace

ks_status ks_msm_plan(const ks_context* context, const ks_msm_problem* problem,
                      const ks_options* options, ks_plan** plan, ks_error** error) {
  return c::create("plan", plan, error, [&] {
    const Context& where = c::required("context", context).context;
    const ks_msm_problem given = c::read("problem", problem, kProblemBytes);
    msm::Problem own = {.curve = &c::required("curve", given.curve),
                        .window_bits = given.window_bits};
    if (given.threads != 0) own.threads = given.threads;
    if (given.max_workspace_bytes != 0) own.max_workspace_bytes = given.max_workspace_bytes;
    msm::register_kernels(where).throw_if_error();
    return c::wrap(where, *msm::plan(where, own, c::read(options)));
  });
}

size_t ks_msm_point_bytes(const ks_plan* plan, int32_t encoding) {
  const msm::Plan* own = plan != nullptr ? std::any_cast<msm::Plan>(&plan->plan) : nullptr;
  return own != nullptr && is_encoding(encoding) ? own->point_bytes(encoding_of(encoding)) : 0;
}

ks_status ks_msm_load(const ks_plan* plan, const ks_msm_points* points, size_t precompute_bytes,
                      ks_stream* stream, ks_msm_bases** bases, ks_error** error) {
  return c::create("bases", bases, error, [&] {
    const auto& own = c::unwrap<msm::Plan>(plan);
    const msm::Points given = read_points(plan, points);
    return ks_msm_bases{stream != nullptr ? *own.load(given, precompute_bytes, stream->stream)
                                          : *own.load(given, precompute_bytes)};
  });
}

size_t ks_msm_bases_count(const ks_msm_bases* bases) { return bases ? bases->bases.size() : 0; }
size_t ks_msm_bases_bytes(const ks_msm_bases* bases) { return bases ? bases->bases.bytes() : 0; }
void ks_msm_bases_free(ks_msm_bases* bases) { delete bases; }

ks_status ks_msm_workspace_bytes(const ks_plan* plan, const ks_msm_bases* bases,
                                 const ks_msm_args* args, size_t* bytes, ks_error** error) {
  return c::guarded(error, [&] {
    const auto& own = c::unwrap<msm::Plan>(plan);
    c::required("bytes", bytes) =
        *own.workspace_bytes(c::required("bases", bases).bases, read_args(plan, args));
    return Status();
  });
}

ks_status ks_msm_run(const ks_plan* plan, const ks_msm_bases* bases, const ks_msm_args* args,
                     ks_stream* stream, ks_error** error) {
  return c::guarded(error, [&] {
    const auto& own = c::unwrap<msm::Plan>(plan);
    const msm::Bases& loaded = c::required("bases", bases).bases;
    const msm::Args given = read_args(plan, args);
    return stream != nullptr ? own.run(loaded, given, stream->stream) : own.run(loaded, given);
  });
}

ks_status ks_msm_add(const ks_plan* plan, const ks_msm_points* points, void* out, size_t out_bytes,
                     int32_t encoding, ks_error** error) {
  return c::guarded(error, [&] {
    const auto& own = c::unwrap<msm::Plan>(plan);
    return own.add(read_points(plan, points), {static_cast<std::uint8_t*>(out), out_bytes},
                   encoding_of(encoding));
  });
}
