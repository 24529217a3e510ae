#include "embedding_bag/gpu.h"

#include <algorithm>

#include "embedding_bag/copy.h"
#include "embedding_bag/lengths.h"
#include "embedding_bag/validate.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

static_assert(Sharing::kFanIn * Sharing::kFanIn >= Sharing::kMaxSlots &&
              core::ArrivalCounters::kCount >= 2 * Sharing::kMaxSlots);

struct Workspace {
  std::uint64_t* offsets;
  std::uint64_t* run_totals;
  float* sums;
  double* divisors;
  unsigned long long* arrivals;
};

std::int64_t slot_floats(std::int64_t columns) {
  return (std::min(columns, kMaxTileColumns) + 3) / 4 * 4;
}

// `widest_dim` is 0 if no bag is shared.
Workspace lay_out(core::Arena& arena, std::size_t lengths, std::int64_t widest_dim) {
  Workspace parts{};
  if (lengths != 0) {
    parts.offsets = arena.take<std::uint64_t>(std::max(lengths, lengths + 1));  // no wrap to 0
    parts.run_totals = arena.take<std::uint64_t>(kMaxRuns);
  }
  if (widest_dim != 0) {
    parts.sums = arena.take<float>(Sharing::kMaxSlots * slot_floats(widest_dim));
    parts.divisors = arena.take<double>(Sharing::kMaxSlots);
    parts.arrivals = arena.take<unsigned long long>(core::ArrivalCounters::kCount);
  }
  return parts;
}

// The smallest windows that there are slots for; or none, if no bag can be as long as two.
Sharing plan_sharing(const GpuWork& work, std::int64_t entries) {
  const std::int64_t most = Sharing::kMaxSlots / work.tiling.tiles;
  if (most < 3 || entries == 0) return {};
  int shift = Sharing::kLeastShift;
  while ((entries - 1) >> shift >= most) ++shift;
  const std::int64_t longest = std::int64_t{2} << shift;
  if ((work.longest_bag != 0 ? work.longest_bag : entries) <= longest) return {};
  return {
      .longest = longest,
      .shift = shift,
      .windows = static_cast<int>((entries - 1) >> shift) + 1,
      .tiles = static_cast<int>(work.tiling.tiles),
      .slot_floats = static_cast<int>(slot_floats(std::min(work.tiling.columns, work.widest_dim)))};
}

int launch_all(const GpuWork& work, GpuCall& call, const Workspace& workspace,
               const Launch& launch) {
  if (call.bags == 0) return check_first_offset(call, launch);
  if (call.lengths && call.bag_size == 0) {
    const int error = sum_lengths(call, workspace.offsets, workspace.run_totals, launch);
    if (error != 0) return error;
    use_summed_lengths(call, workspace.offsets);
  }
  return work.pool(work.own, call, launch);
}

}  // namespace

Status load_helpers(const Context& context) {
  const auto& device = core::ContextAccess::state(context).device;
  if (!device) return {};
  KERNSTAMP_TRY(device->load({"embedding_bag", Target::cuda, nullptr, 0, &kCopyCode}));
  return device->load({"embedding_bag", Target::cuda, nullptr, 0, &kSumLengthsCode});
}

Result<std::size_t> gpu_workspace_bytes(std::size_t lengths, std::int64_t widest_dim) noexcept {
  return core::Workspace::bytes_for(
      [&](core::Arena& arena) { lay_out(arena, lengths, widest_dim); });
}

Status run_on_gpu(core::Queue& queue, const GpuWork& work, const Args& args,
                  GpuCall& call) noexcept {
  if (!is_serial(args.threads)) {
    return core::refuse("threads", "they are the CPU's, and this plan is for a GPU");
  }
  call.zeroes_faulty_rows = queue.raises_faults;
  call.sharing = plan_sharing(work, call.index_count);
  call.skipped =
      args.skipped.empty() ? nullptr : reinterpret_cast<unsigned long long*>(args.skipped.data());
  const bool shares = call.sharing.windows != 0;
  const auto parts = [&](core::Arena& arena) {
    return lay_out(arena, core::extent(args.lengths).size, shares ? work.widest_dim : 0);
  };
  return queue.with_workspace(args.workspace, parts, [&](const Workspace& workspace) -> Status {
    if (call.skipped != nullptr) KERNSTAMP_TRY(queue.zero(call.skipped, sizeof *call.skipped));
    if (call.bags == 0 && call.lengths) return {};
    if (shares) {
      KERNSTAMP_ASSIGN(call.sharing.arrivals, queue.take_arrival_counters(workspace.arrivals));
      call.sharing.sums = workspace.sums;
      call.sharing.divisors = workspace.divisors;
    }
    return queue.launch(work.describe, [&](const Launch& launch) {
      return launch_all(work, call, workspace, launch);
    });
  });
}

}  // namespace kernstamp::embedding_bag::detail
