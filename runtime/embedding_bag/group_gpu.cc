#include <algorithm>

#include "embedding_bag/faults.h"
#include "embedding_bag/group.h"
#include "embedding_bag/group_choice.h"
#include "embedding_bag/trace_group.h"
#include "embedding_bag/validate.h"

namespace kernstamp::embedding_bag::detail {
namespace {

namespace core = kernstamp::detail;

constexpr std::int64_t kMaxGpuColumns = std::int64_t{1} << 24;
constexpr int kWarp = 32;
constexpr int kSectorBits = 256;

// The kernel has put the feature in place of the last number.
Status describe_feature(const Fault& fault) noexcept {
  return describe_in_group(fault, static_cast<std::size_t>(fault.numbers[3]));
}

struct GroupCall {
  const GroupEntry& entry;
  GroupLayout layout;
};

int pool(const void* own, const GpuCall& batch, const Launch& launch) {
  const auto& [entry, layout] = *static_cast<const GroupCall*>(own);
  return entry.pool(layout, batch, launch);
}

int divide_up(std::int64_t a, std::int64_t b) { return static_cast<int>((a + b - 1) / b); }

// A row takes the fewest tiles that fit a warp, and they are as even as can be.
GpuFeature feature_of(const Member& member, int number, const GroupEntry& entry) {
  Call table = member.call;
  set_pooling(member.feature.mode, true, table);  // a call with no weights gets ones
  const GroupBody& body = *body_for(entry, table);
  const int slices = divide_up(table.dim, body.columns);
  const auto bits = static_cast<int>(kFormats[table.format].bits) * body.columns;
  return {.table = table,
          .size_before = member.size_before,
          .column = static_cast<int>(member.column),
          .number = number,
          .slice = body.slice,
          .columns = body.columns,
          .slices = slices,
          .lanes = divide_up(slices, divide_up(slices, kWarp)),
          .least_lanes = std::min(kSectorBits / bits, kWarp / 4)};
}

bool needs_general_kernel(const Call& table) {
  return table.pooling == Pooling::max || std::max(table.rows, table.row_stride) > UINT32_MAX;
}

}  // namespace

Result<std::shared_ptr<const GpuGroup>> GpuGroup::make(const Context& context,
                                                       std::span<const Member> members,
                                                       const Options& options) {
  const std::int64_t columns = members.back().column + members.back().call.dim;
  if (columns > kMaxGpuColumns) {
    return Status(Code::length_too_large,
                  "the group has {have} columns; on a GPU it may have {limit}", columns,
                  kMaxGpuColumns)
        .blame("features");
  }
  std::vector<Call> tables;
  for (const Member& member : members) tables.push_back(member.call);
  KERNSTAMP_ASSIGN(core::Selection selection, choose_group_kernel(context, tables, options));
  KERNSTAMP_TRY(load_helpers(context));
  const auto group = std::make_shared<GpuGroup>(std::move(selection));
  const auto& entry = group->selection_.entry_as<GroupEntry>();

  GpuWork& work = group->work_ = {{}, 0, 0, describe_feature, pool, nullptr};
  GroupLayout& layout = group->layout_;
  std::vector<GpuFeature> features;
  for (const Member& member : members) {
    const GpuFeature& own = features.emplace_back(feature_of(member, layout.count++, entry));
    const int teams = kWarp / own.lanes;
    layout.general |= needs_general_kernel(own.table);
    layout.warp_share += static_cast<float>(divide_up(own.slices, own.lanes)) /
                         static_cast<float>(teams * members.size());
    group->most_tiles_ += divide_up(own.slices, own.least_lanes);
    work.widest_dim = std::max(work.widest_dim, own.table.dim);
    work.longest_bag = std::max(work.longest_bag, own.table.bag_size);
  }
  work.tiling = {divide_up(work.widest_dim, kMaxTileColumns), kMaxTileColumns};
  KERNSTAMP_ASSIGN(layout.features, group->uploads_.add(features));
  start_group_trace(group->selection_, members);
  return std::shared_ptr<const GpuGroup>(group);
}

GpuGroup::GpuGroup(core::Selection selection)
    : selection_(std::move(selection)),
      place_(core::ContextAccess::state(selection_.context).place),
      uploads_(selection_.context) {}

Result<std::size_t> GpuGroup::workspace_bytes(std::size_t lengths) const noexcept {
  return gpu_workspace_bytes(lengths, work_.widest_dim);
}

Status GpuGroup::run(core::Queue& queue, const Args& args, GpuCall& batch) const noexcept {
  const std::int64_t samples = batch.bags / layout_.count;
  if (samples > kMaxGroupTasks / most_tiles_) {
    return Status(Code::length_too_large,
                  "the batch has {have} samples; on a GPU this group may have {limit}", samples,
                  kMaxGroupTasks / most_tiles_);
  }
  GroupCall own{selection_.entry_as<GroupEntry>(), layout_};
  own.layout.samples = static_cast<std::uint32_t>(samples);
  GpuWork work = work_;
  work.own = &own;
  return run_on_gpu(queue, work, args, batch);
}

}  // namespace kernstamp::embedding_bag::detail
