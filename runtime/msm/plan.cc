// Chooses a curve's kernel, and checks the arguments of a sum.
#include <algorithm>
#include <array>
#include <set>
#include <string_view>
#include <vector>

#include "core/team.h"
#include "kernstamp/detail/skeleton.h"
#include "kernstamp/family/checks.h"
#include "msm/engine.h"

namespace kernstamp::msm {
namespace detail {
namespace {

constexpr std::size_t kDeviceScalarAlignment = 16;

// Nothing can stand in for a curve's arithmetic.
constexpr core::Reference kNoReference("msm");

const CurveEntry& entry_of(const core::Kernel& kernel) {
  return *static_cast<const CurveEntry*>(kernel.code->entry);
}

std::vector<const core::Kernel*> kernels_of(const Context& context) {
  std::vector<const core::Kernel*> kernels;
  for (const core::Pack* pack : core::ContextAccess::state(context).snapshot()) {
    if (std::string_view(pack->family) != kNoReference.family) continue;
    for (const auto& kernel : std::span(pack->kernels, pack->kernel_count))
      kernels.push_back(&kernel);
  }
  return kernels;
}

Status no_kernel(const Context& context, const std::string& curve) {
  std::set<std::string> curves;
  const core::ContextState& state = core::ContextAccess::state(context);
  for (const core::Kernel* kernel : kernels_of(context)) {
    curves.insert(kernel->axes[0].value);
    if (kernel->axes[0].value == curve && state.runs(kernel->target))
      KERNSTAMP_TRY(state.check(*kernel));
  }
  std::string why = "no kernel for '" + curve.substr(0, 64) + "' ";
  const auto is_ours = [](const core::Pack* pack) {
    return std::string_view(pack->family) == kNoReference.family;
  };
  if (std::ranges::none_of(state.snapshot(), is_ours)) {
    why += "is registered; call msm::register_kernels, or your pack's packs::register_<name>";
  } else if (curves.empty()) {
    why += "was built for this " + context.name() + "; name it in a manifest, with that target";
  } else if (curves.contains(curve)) {
    why += "runs on this " + context.name() + "; add that target to its manifest entry";
  } else {
    why += "is registered; there are kernels for";
    for (const std::string& name : curves) why += (name == *curves.begin() ? " " : ", ") + name;
  }
  return Status::with_text(Code::not_found, why).about("curve");
}

Status check_problem(const Problem& problem) {
  KERNSTAMP_TRY(kernstamp::detail::check_team("threads", problem.threads, kMaxThreads));
  if (problem.window_bits < 0 || problem.window_bits == 1 || problem.window_bits > kMaxWindowBits) {
    return Status(Code::invalid_argument, "it is {value}, but must be 0, or from 2 to {limit}",
                  problem.window_bits, kMaxWindowBits)
        .about("window_bits");
  }
  return {};
}

Result<core::Selection> select_curve(const Context& context, const Problem& problem,
                                     const Options& options) {
  const std::array<core::ProblemAxis, 1> axes = {{{"curve", problem.curve}}};
  Result<core::Selection> chosen = core::select(context, kNoReference, axes, options);
  const bool has_none = options.kernel.empty() && chosen.status().code() == Code::not_found;
  return has_none ? no_kernel(context, problem.curve) : chosen;
}

// A GPU's call ends with some hundreds of additions on the host, by a vector kernel if one runs
// there.
const PointOps* best_points(const Context& context, const CurveEntry& entry) {
  const Context cpu;
  for (const core::Kernel* kernel : kernels_of(context)) {
    if (core::record_of(kernel->target).rank > 0 && core::ContextAccess::state(cpu).runs(*kernel) &&
        same_curve(*entry_of(*kernel).curve, *entry.curve)) {
      return entry_of(*kernel).points;
    }
  }
  return entry.points;
}

core::Use use_of(const AnyView& scalars) {
  const core::Extent& all = core::extent(scalars);
  return {"scalars", all, all.size, all.place == core::kHost ? 1 : kDeviceScalarAlignment, false};
}

// This checks all but where the results and the workspace lie.
Result<Request> request_for(const Engine& engine, const Bases& bases, const Args& args) {
  const Table& table = Access::table(bases);
  if (!same_curve(table.engine->curve(), engine.curve())) {
    return Status(Code::invalid_argument, "they are of another curve").about("bases");
  }
  if (table.engine->place() != engine.place()) {
    return Status(Code::invalid_argument, "they belong to another context").about("bases");
  }
  if (args.form > ScalarForm::montgomery) {
    return Status(Code::invalid_argument, "it is no ScalarForm").about("form");
  }
  const core::Extent& scalars = core::extent(args.scalars);
  const bool on_host = scalars.place == core::kHost;
  KERNSTAMP_TRY(use_of(args.scalars).check(on_host ? core::kHost : engine.place()));
  const std::size_t all = scalars.bytes() / kScalarBytes;
  if (scalars.bytes() % kScalarBytes != 0) {
    return Status(Code::invalid_argument, "its {bytes} bytes are not whole scalars of 32 bytes",
                  scalars.bytes())
        .about("scalars");
  }
  const std::size_t count = args.batch == 0 ? 0 : all / args.batch;
  if (count * args.batch != all) {
    return Status(Code::invalid_argument,
                  "its {count} scalars are not {batch} vectors of one length", all, args.batch)
        .about("scalars");
  }
  if (args.first > table.size || count > table.size - args.first) {
    return Status(Code::index_out_of_range,
                  "{count} scalars from base {first} on reach past the {bases} bases", count,
                  args.first, table.size)
        .about("scalars");
  }
  const auto* data = static_cast<const std::uint8_t*>(scalars.data);
  return Request{&engine, &table, data, on_host, args.form, args.batch, count, args.first, count};
}

Result<Request> checked_call(const Engine& engine, const Bases& bases, const Args& args) {
  Result<Request> request = request_for(engine, bases, args);
  KERNSTAMP_TRY(request.status());
  KERNSTAMP_TRY(check_out(engine, args.out, args.encoding, args.batch));
  family::Checks checks(engine.place());
  checks.add(use_of(args.scalars), core::extent(args.scalars).place);
  checks.add(
      {"out", core::extent(args.out), args.batch * engine.point_bytes(args.encoding), 1, true},
      core::kHost);
  checks.add_whole("workspace", core::extent(args.workspace), true);
  KERNSTAMP_TRY(checks.status());
  return request;
}

Status write_infinities(const Output& out, std::size_t batch) {
  for (std::size_t vector = 0; vector < batch; ++vector) out.write(vector, {});
  return {};
}

struct Steps {
  using Call = Request;

  const Engine& engine;
  const Bases& bases;
  const Args& args;
  const cuda::Stream* stream;

  Status prepare(core::Place /*that of the engine*/, Request& request) const {
    KERNSTAMP_ASSIGN(request, checked_call(engine, bases, args));
    return {};
  }
  static Sizes sizes(const Request& request) { return {request.count}; }
  [[nodiscard]] Output out() const { return {engine, args.out.data(), args.encoding}; }

  Status on_cpu(const core::Selection& /*plan*/, const Request& request) const {
    if (request.count == 0) return write_infinities(out(), args.batch);
    return run_on_cpu(request, args.workspace, out());
  }

  Status on_gpu(const core::Selection& /*plan*/, const Request& request,
                core::Queue& /*queue*/) const {
    if (request.count == 0) return write_infinities(out(), args.batch);
    const GpuPart whole = {request, stream};
    return run_on_gpus({&whole, 1}, args.workspace, out());
  }
};

}  // namespace

bool same_curve(const Constants& a, const Constants& b) {
  return std::ranges::equal(a.p, b.p) && std::ranges::equal(a.r, b.r) &&
         std::ranges::equal(a.b, b.b);
}

Status check_out(const Engine& engine, View<std::uint8_t> out, Encoding encoding,
                 std::size_t points) {
  KERNSTAMP_TRY(check_encoding(engine, encoding));
  if (!out.on_host()) {
    return Status(Code::invalid_argument, "it is in GPU memory, but results come to the host")
        .about("out");
  }
  const std::size_t each = engine.point_bytes(encoding);
  if (!core::size_fits(points, each)) return core::too_large("out", points, each);
  return core::Use{"out", core::extent(out), points * each, 1, true}.check(core::kHost);
}

}  // namespace detail

using detail::Request;

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(detail::check_problem(problem));
  KERNSTAMP_ASSIGN(auto selection, detail::select_curve(context, problem, options));
  auto entry = selection.entry_as<detail::CurveEntry>();
  if (entry.gpu != nullptr) entry.points = detail::best_points(context, entry);
  return detail::Access::plan(std::move(selection), {context, problem, entry});
}

std::size_t Plan::point_bytes(Encoding encoding) const noexcept {
  return engine_->point_bytes(encoding);
}

Result<std::size_t> Plan::workspace_bytes(const Bases& bases, const Args& args) const {
  KERNSTAMP_ASSIGN(const Request& request, detail::request_for(*engine_, bases, args));
  if (request.count == 0) return std::size_t{0};
  return target() == Target::cuda ? gpu_workspace_bytes(request) : cpu_workspace_bytes(request);
}

Status Plan::run(const Bases& bases, const Args& args) const {
  return run_steps(selection(), detail::Steps{*engine_, bases, args, nullptr});
}

Status Plan::run(const Bases& bases, const Args& args, const cuda::Stream& stream) const {
  return run_steps(selection(), detail::Steps{*engine_, bases, args, &stream}, stream);
}

Status run_split(std::span<const Bases> bases, const Args& args, const cuda::StreamSet& streams,
                 const cuda::Stream& origin) {
  using kernstamp::detail::refuse;
  if (bases.empty()) return refuse("bases", "there are none");
  if (!args.workspace.empty()) return refuse("workspace", "each stream takes its own from a pool");
  const detail::Engine& lead = *detail::Access::table(bases.front()).engine;
  std::vector<Request> requests;
  for (const Bases& own : bases) {
    const detail::Engine& engine = *detail::Access::table(own).engine;
    if (own.size() != bases.front().size() || !same_curve(engine.curve(), lead.curve())) {
      return refuse("bases", "they differ in their curves or their sizes");
    }
    KERNSTAMP_ASSIGN(const Request& request, detail::checked_call(engine, own, args));
    requests.push_back(request);
  }

  // The set only forks here. The work is queued afterwards, so that its streams can take turns.
  std::vector<detail::GpuPart> parts;
  KERNSTAMP_TRY(streams.split(origin, requests.front().count, [&](const auto& part) -> Status {
    if (part.context >= requests.size()) return refuse("bases", "the set has more contexts");
    Request request = requests[part.context];
    KERNSTAMP_TRY(kernstamp::detail::queue_for(request.engine->place(), part.stream).status());
    request.scalars += part.first * kScalarBytes;
    request.first += part.first;
    request.count = part.count;
    parts.push_back({request, &part.stream});
    return {};
  }));
  const detail::Output out = {lead, args.out.data(), args.encoding};
  return parts.empty() ? detail::write_infinities(out, args.batch) : run_on_gpus(parts, {}, out);
}

}  // namespace kernstamp::msm
