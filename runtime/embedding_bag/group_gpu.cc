#include <algorithm>

#include "embedding_bag/faults.h"
#include "embedding_bag/group.h"
#include "embedding_bag/validate.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

constexpr std::int64_t kMaxGpuColumns = std::int64_t{1} << 24;

// The kernel has put the feature in place of the last number.
Status describe_feature(const Fault& fault) noexcept {
  return describe_in_group(fault, static_cast<std::size_t>(fault.numbers[3]));
}

int pool(const void* layout, const GpuCall& batch, const Launch& launch) {
  return pool_group(*static_cast<const GroupLayout*>(layout), batch, launch);
}

}  // namespace

Result<std::shared_ptr<const GpuGroup>> GpuGroup::make(const Context& context,
                                                       std::span<const Member> members) {
  const std::int64_t columns = members.back().column + members.back().call.dim;
  if (columns > kMaxGpuColumns) {
    return Status(Code::length_too_large,
                  "the group has {have} columns; on a GPU it may have {limit}", columns,
                  kMaxGpuColumns)
        .blame("features");
  }
  KERNSTAMP_TRY(load_helpers(context));
  KERNSTAMP_TRY(core::ContextAccess::state(context).device->load(
      {"embedding_bag.group.cuda", Target::cuda, nullptr, 0, &kGroupCode}));

  GpuWork work{{}, 0, 0, describe_feature, pool, nullptr};
  std::vector<GpuFeature> features;
  std::vector<WarpTask> warp_tasks;
  for (const Member& member : members) {
    Call table = member.call;
    set_pooling(member.feature.mode, true, table);  // a call with no weights gets ones
    const auto [number, aligned, teams, tiling] = variant_for(table);
    const auto tiles = static_cast<int>(tiling.tiles);
    for (int team = 0; team < kSamplesInRound * tiles; team += teams) {
      warp_tasks.push_back({static_cast<int>(features.size()), team});
    }
    features.push_back({table, member.column, member.size_before, number, tiles, aligned});
    work.tiling = {std::max(work.tiling.tiles, tiling.tiles),
                   std::max(work.tiling.columns, tiling.columns)};
    work.widest_dim = std::max(work.widest_dim, table.dim);
    work.longest_bag = std::max(work.longest_bag, table.bag_size);
  }

  const auto group = std::make_shared<GpuGroup>(context);
  KERNSTAMP_ASSIGN(const GpuFeature* const own_features, group->uploads_.add(features));
  KERNSTAMP_ASSIGN(const WarpTask* const own_tasks, group->uploads_.add(warp_tasks));
  group->layout_ = {own_features, own_tasks, static_cast<unsigned>(warp_tasks.size()), 0};
  group->features_ = std::ssize(features);
  group->work_ = work;
  return std::shared_ptr<const GpuGroup>(group);
}

GpuGroup::GpuGroup(const Context& context)
    : place_(core::ContextAccess::state(context).place), uploads_(context) {}

Result<std::size_t> GpuGroup::workspace_bytes(std::size_t lengths) const noexcept {
  return gpu_workspace_bytes(lengths, work_.widest_dim);
}

Status GpuGroup::run(core::Queue& queue, const Args& args, GpuCall& batch) const noexcept {
  GroupLayout layout = layout_;
  layout.samples = batch.bags / features_;
  GpuWork work = work_;
  work.own = &layout;
  return run_on_gpu(queue, work, args, batch);
}

}  // namespace kernstamp::embedding_bag::detail
