#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "embedding_bag/faults.h"
#include "embedding_bag/format.h"
#include "embedding_bag/group.h"
#include "embedding_bag/group_choice.h"
#include "embedding_bag/trace.h"
#include "embedding_bag/trace_group.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/uploads.h"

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

// The instruction cache holds the loops of two slices. With more, like features are taken together.
std::vector<int> order_of(const std::vector<GpuFeature>& features) {
  const auto slice_of = [&](int number) { return features[number].slice; };
  std::vector<int> order(features.size());
  std::iota(order.begin(), order.end(), 0);
  std::set<int> slices;
  for (const GpuFeature& feature : features) slices.insert(feature.slice);
  if (slices.size() <= 2) return {};
  std::ranges::stable_sort(order, {}, slice_of);
  return order;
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
GpuFeature feature_of(const Member& member, int number, const GroupEntry& entry,
                      const Encoding* encoding) {
  Call table = member.call;
  set_pooling(member.feature.mode, true, table);  // a call with no weights gets ones
  const GroupBody& body = *body_for(entry, table);
  const int slices = divide_up(table.dim, body.columns);
  const auto bits = format_of(member.feature.format).bits * body.columns;
  return {.table = table,
          .encoding = encoding,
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

class ManyOnGpu final : public GpuGroup {
 public:
  explicit ManyOnGpu(core::Selection chosen)
      : GpuGroup(std::move(chosen)), uploads_(selection().context) {}

  Status lay_out(std::span<const Member> members) {
    std::vector<GpuFeature> features;
    std::map<Table, const Encoding*> encodings;
    for (const Member& member : members) {
      const Format& format = format_of(member.feature.format);
      const Encoding*& encoding = encodings[member.feature.format];
      if (encoding == nullptr && format.scale != Real::none && format.rounding != Rounding::torch) {
        KERNSTAMP_ASSIGN(encoding, uploads_.add(std::vector<Encoding>{format}));
      }
      const GpuFeature& own =
          features.emplace_back(feature_of(member, layout_.count++, entry(), encoding));
      const int teams = kWarp / own.lanes;
      layout_.general |= needs_general_kernel(own.table);
      layout_.warp_share += static_cast<float>(divide_up(own.slices, own.lanes)) /
                            static_cast<float>(teams * members.size());
      most_tiles_ += divide_up(own.slices, std::min(own.lanes, own.least_lanes));
      work_.widest_dim = std::max(work_.widest_dim, own.table.dim);
      work_.longest_bag = std::max(work_.longest_bag, own.table.bag_size);
    }
    work_.tiling = {divide_up(work_.widest_dim, kMaxTileColumns), kMaxTileColumns};
    KERNSTAMP_ASSIGN(layout_.features, uploads_.add(features));
    if (const std::vector<int> order = order_of(features); !order.empty()) {
      KERNSTAMP_ASSIGN(layout_.order, uploads_.add(order));
    }
    return {};
  }

  Status run(core::Queue& queue, std::span<const Member> members, const Args& args,
             GpuCall& batch) const noexcept override {
    const std::int64_t samples = batch.bags / layout_.count;
    if (samples > kMaxGroupTasks / most_tiles_) {
      return Status(Code::length_too_large,
                    "the batch has {have} samples; on a GPU this group may have {limit}", samples,
                    kMaxGroupTasks / most_tiles_);
    }
    if (selection().trace != nullptr) note_group(*selection().trace, members, batch, queue);
    GroupCall own{entry(), layout_};
    own.layout.samples = static_cast<std::uint32_t>(samples);
    own.layout.most_tasks = static_cast<std::uint32_t>(samples * most_tiles_);
    GpuWork work = work_;
    work.own = &own;
    return run_on_gpu(queue, work, args, batch);
  }

 private:
  [[nodiscard]] const GroupEntry& entry() const { return selection().entry_as<GroupEntry>(); }

  core::Uploads uploads_;
  GroupLayout layout_ = {};
  std::int64_t most_tiles_ = 0;  // of one sample, however narrow they get
  GpuWork work_ = {{}, 0, 0, describe_feature, pool, nullptr};
};

class OneOnGpu final : public GpuGroup {
 public:
  using GpuGroup::GpuGroup;

  Status run(core::Queue& queue, std::span<const Member> members, const Args& args,
             GpuCall& batch) const noexcept override {
    static_cast<Call&>(batch) = members[0].with_bags(batch, args.weights.has_value());
    if (selection().trace != nullptr) note_bags(*selection().trace, batch, queue);
    const auto describe = [](const Fault& fault) { return describe_in_group(fault, 0); };
    return run_on_gpu(queue, work_of(selection().entry_as<CudaEntry>(), batch, describe), args,
                      batch);
  }
};

}  // namespace

Result<std::shared_ptr<const GpuGroup>> GpuGroup::of_many(const Context& context,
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
  start_group_trace(selection, members);
  const auto group = std::make_shared<ManyOnGpu>(std::move(selection));
  KERNSTAMP_TRY(group->lay_out(members));
  return std::shared_ptr<const GpuGroup>(group);
}

std::shared_ptr<const GpuGroup> GpuGroup::of_one(core::Selection selection) {
  return std::make_shared<const OneOnGpu>(std::move(selection));
}

}  // namespace kernstamp::embedding_bag::detail
