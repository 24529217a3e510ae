#include <array>
#include <string>

#include "embedding_bag/lengths.h"
#include "embedding_bag/reference.h"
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

int launch_pooling(const detail::CudaEntry& entry, detail::Call call, const Workspace& workspace,
                   const core::Launch& launch) {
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

}  // namespace

const char* to_string(Index index) {
  return index == Index::i32 ? "i32" : index == Index::i64 ? "i64" : "unknown";
}

const char* to_string(Mode mode) {
  constexpr std::array kNames = {"sum", "mean", "max"};
  return mode <= Mode::max ? kNames[static_cast<std::size_t>(mode)] : "unknown";
}

Result<Plan> plan(const Context& context, const Problem& problem, const Options& options) {
  KERNSTAMP_TRY(row_bytes(problem.table, problem.dim).status());
  if (problem.index > Index::i64) {
    return Status(Code::invalid_argument, "{value} is not an Index",
                  static_cast<int>(problem.index));
  }
  if (problem.mode > Mode::max) {
    return Status(Code::invalid_argument, "{value} is not a Mode", static_cast<int>(problem.mode));
  }
  const std::array<core::ProblemAxis, 3> axes = {{{"table", to_string(problem.table)},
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
  detail::Call call;
  KERNSTAMP_TRY(detail::make_call(problem_, args, core::kHost, call));
  if (call.bags == 0 ? call.lengths || first_offset_fault(call).kind == detail::kNoFault
                     : static_cast<const detail::CpuEntry*>(selection().entry)->pool(call)) {
    return {};
  }
  return detail::describe(detail::find_fault(call));
}

Status Plan::run(const Args& args, const cuda::Stream& stream) const noexcept {
  const Result<core::Queue*> found = core::queue_for(selection(), stream);
  KERNSTAMP_TRY(found.status());
  core::Queue& queue = **found;
  detail::Call call;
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
