#include <array>
#include <string>

#include "embedding_bag/faults.h"
#include "embedding_bag/format.h"
#include "embedding_bag/lengths.h"
#include "embedding_bag/reference.h"
#include "embedding_bag/staging.h"
#include "embedding_bag/threads.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/queue.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {
namespace {

namespace core = kernstamp::detail;

struct Workspace {
  std::uint64_t* offsets;
  std::uint64_t* run_totals;
};

Workspace lay_out(core::Carver& carver, std::size_t lengths) {
  if (lengths == 0) return {};
  return {carver.take<std::uint64_t>(std::max(lengths, lengths + 1)),  // no wrap to 0
          carver.take<std::uint64_t>(detail::kMaxRuns)};
}

int launch_pooling(const detail::CudaEntry& entry, const detail::Call& given,
                   const Workspace& workspace, const core::Launch& launch) {
  detail::Call call = given;
  if constexpr (core::kHasCuda) {
    if (call.bags == 0) return check_first_offset(call, launch);
    if (call.lengths) {
      const int error = sum_lengths(call, workspace.offsets, workspace.run_totals, launch);
      if (error != 0) return error;
      use_summed_lengths(call, workspace.offsets);
    }
  }
  return entry.pool(call, launch);
}

Status cpu_only(const char* what) {
  return Status(Code::unavailable, "it runs on the CPU only, and this plan is for a GPU")
      .about(what);
}

Status check_for_gpu(const Problem& problem) {
  if (detail::format_of(problem.table).scale_first) return cpu_only(to_string(problem.table));
  if (problem.mode > Mode::max) return cpu_only(to_string(problem.mode));
  return problem.output == Output::f32 ? Status() : cpu_only("16-bit output");
}

Status check_for_gpu(const Problem& problem, const Args& args) {
  if (args.out_stride != 0 && args.out_stride != static_cast<std::size_t>(problem.dim)) {
    return cpu_only("out_stride");
  }
  if (args.bag_size != 0) return cpu_only("bag_size");
  if (args.pruning.minus_one || args.pruning.map) return cpu_only("pruning");
  if (args.bad_index == BadIndex::skip) return cpu_only("BadIndex::skip");
  if (!args.skipped.empty()) return cpu_only("skipped");
  return detail::is_serial(args.threads) ? Status() : cpu_only("threads");
}

class OneTable final : public detail::Work {
 public:
  OneTable(const detail::CpuEntry& entry, const detail::CpuCall& call)
      : Work(call), entry_(entry) {}

  bool pool(detail::Cut from, detail::Cut to, std::int64_t& skipped) const noexcept override {
    auto* out = reinterpret_cast<std::uint8_t*>(batch().out) + from.bag * batch().out_stride;
    return pool_share(entry_, batch(), {from, to, out}, skipped);
  }

 private:
  const detail::CpuEntry& entry_;
};

}  // namespace

const char* to_string(Index index) {
  return index == Index::i32 ? "i32" : index == Index::i64 ? "i64" : "unknown";
}

const char* to_string(Mode mode) {
  constexpr std::array kNames = {"sum", "mean", "max", "mean_by_weight", "unpooled"};
  return mode <= Mode::unpooled ? kNames[static_cast<std::size_t>(mode)] : "unknown";
}

const char* to_string(Output output) {
  constexpr std::array kNames = {"f32", "f16", "bf16"};
  return output <= Output::bf16 ? kNames[static_cast<std::size_t>(output)] : "unknown";
}

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(row_bytes(problem.table, problem.dim).status());
  if (problem.index > Index::i64) {
    return Status(Code::invalid_argument, "{value} is not an Index",
                  static_cast<int>(problem.index));
  }
  if (problem.mode > Mode::unpooled) {
    return Status(Code::invalid_argument, "{value} is not a Mode", static_cast<int>(problem.mode));
  }
  if (problem.output > Output::bf16) {
    return Status(Code::invalid_argument, "{value} is not an Output",
                  static_cast<int>(problem.output));
  }
  if (core::ContextAccess::state(context).device) KERNSTAMP_TRY(check_for_gpu(problem));
  const Table served_by = detail::format_of(problem.table).served_by;
  const std::array<core::ProblemAxis, 3> axes = {{{"table", to_string(served_by)},
                                                  {"index", to_string(problem.index)},
                                                  {"dim", std::to_string(problem.dim)}}};
  Result<core::Selection> selection = core::choose(context, detail::kReference, axes, options);
  KERNSTAMP_TRY(selection.status());
  if constexpr (core::kHasCuda) {
    if (const auto& device = core::ContextAccess::state(context).device) {
      KERNSTAMP_TRY(
          device->load({"embedding_bag", Target::cuda, nullptr, 0, &detail::kSumLengthsCode}));
    }
  }
  return Plan(*std::move(selection), problem);
}

Result<std::size_t> Plan::workspace_bytes(std::size_t bags) const noexcept {
  core::Carver ruler;
  lay_out(ruler, target() == Target::cuda ? bags : 0);
  return ruler.bytes();
}

Status Plan::run(const Args& args) const noexcept {
  if (target() == Target::cuda) {
    return {Code::invalid_argument, "the plan runs on a GPU, so run needs a stream"};
  }
  detail::CpuCall call;
  KERNSTAMP_TRY(detail::make_call(problem_, args, core::kHost, call));
  const OneTable work(*static_cast<const detail::CpuEntry*>(selection().entry), call);
  std::int64_t skipped = 0;
  const bool sound =
      detail::is_serial(args.threads)
          ? starts_soundly(call) && work.pool({0, 0}, {call.bags, call.index_count}, skipped)
          : work.run(args.threads, skipped);
  if (!sound) return detail::describe(detail::find_fault(call));
  if (!args.skipped.empty()) *args.skipped.data() = skipped;
  return {};
}

Status Plan::run(const Args& args, const cuda::Stream& stream) const noexcept {
  const Result<core::Queue*> found = core::queue_for(selection(), stream);
  KERNSTAMP_TRY(found.status());
  core::Queue& queue = **found;
  KERNSTAMP_TRY(check_for_gpu(problem_, args));
  detail::CpuCall call;
  KERNSTAMP_TRY(detail::make_call(problem_, args, queue.place(), call));
  if (call.bags == 0 && call.lengths) return {};

  const auto& entry = *static_cast<const detail::CudaEntry*>(selection().entry);
  return queue.with_workspace(
      args.workspace,
      [&](core::Carver& carver) { return lay_out(carver, core::extent(args.lengths).size); },
      [&](const Workspace& workspace) {
        return queue.launch(detail::describe, [&](const core::Launch& launch) {
          return launch_pooling(entry, call, workspace, launch);
        });
      });
}

}  // namespace kernstamp::embedding_bag
