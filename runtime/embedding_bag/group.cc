// Many tables in one call. Each feature's bags go to that feature's own kernel.
#include <algorithm>
#include <string>

#include "embedding_bag/group.h"

#include "core/interrupt.h"
#include "embedding_bag/faults.h"
#include "embedding_bag/staging.h"
#include "embedding_bag/threads.h"
#include "embedding_bag/trace.h"
#include "embedding_bag/validate.h"
#include "kernstamp/detail/checks.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/detail/skeleton.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag {

namespace core = kernstamp::detail;

namespace detail {

namespace {

Options with_sizes(Options options, const Call& table) {
  options.typical.rows = static_cast<std::uint64_t>(table.rows);
  if (table.bag_size != 0) options.typical.length = static_cast<std::uint64_t>(table.bag_size);
  return options;
}

}  // namespace

Status GroupState::add(const Context& context, const Feature& feature, const Options& options) {
  if (feature.mode == Mode::unpooled) {
    return core::refuse("mode", "a group cannot be 'unpooled'");
  }
  const Problem problem{feature.format, feature.dim, whole.index, feature.mode, whole.output};
  const core::Place place = core::ContextAccess::state(context).place;
  const CpuEntry* entry = nullptr;
  KERNSTAMP_TRY(check_problem(problem));
  Call call;
  KERNSTAMP_TRY(make_call(problem,
                          {.table = feature.table,
                           .row_stride_bytes = feature.row_stride_bytes,
                           .scale_bias = feature.scale_bias,
                           .padding_index = feature.padding_index,
                           .bag_size = feature.bag_size,
                           .pruning = feature.pruning},
                          place, call));
  if (!members.empty() && (feature.bag_size == 0) != (bag_size == 0)) {
    return core::refuse("bag_size", "set it on every feature, or on none");
  }
  if (feature.bag_size > INT64_MAX - bag_size) {
    return Status(Code::length_too_large, "the sum of the bag sizes overflows").blame("bag_size");
  }
  if (place == core::kHost) {
    KERNSTAMP_ASSIGN(const Plan& planned, plan(context, problem, with_sizes(options, call)));
    const core::Selection& selection = plans.emplace_back(planned).selection();
    entry = static_cast<const CpuEntry*>(selection.entry);
    if (selection.trace != nullptr) traces.push_back(selection.trace);
  }
  members.push_back({feature, entry, call, whole.dim, bag_size});
  whole.dim += feature.dim;
  widest_dim = std::max(widest_dim, feature.dim);
  bag_size += feature.bag_size;
  return {};
}

// A kernel for one table begins sooner than a group kernel, which must first plan its tasks.
Status GroupState::plan_on_gpu(const Context& context, const Options& options) {
  if (members.size() == 1 && !options.kernel.starts_with("embedding_bag.group_")) {
    const Feature& only = members[0].feature;
    const Result<Plan> alone =
        plan(context, {only.format, only.dim, whole.index, only.mode, whole.output},
             with_sizes(options, members[0].call));
    if (alone.ok()) {
      gpu = GpuGroup::of_one(alone->selection());
      return {};
    }
    if (!options.kernel.empty()) return alone.status();
  }
  KERNSTAMP_ASSIGN(gpu, GpuGroup::of_many(context, members, options));
  return {};
}

Call Member::with_bags(const Call& batch, bool weighted) const {
  Call own = call;
  own.indices = batch.indices;
  own.index_count = own.longest_bag = batch.index_count;
  own.bounds = batch.bounds;
  own.wide_bounds = batch.wide_bounds;
  own.lengths = batch.lengths;
  own.bags = batch.bags;
  own.weights = batch.weights;
  own.out = batch.out;
  own.out_stride = batch.out_stride;
  own.skip_bad = batch.skip_bad;
  set_pooling(feature.mode, weighted, own);
  return own;
}

namespace {

class ManyTables final : public Work {
 public:
  ManyTables(const GroupState& group, const Call& batch, bool weighted)
      : Work(batch),
        members_(group.members),
        samples_(batch.bags / std::ssize(members_)),
        weighted_(weighted) {}

  [[nodiscard]] Cursor advance(Cursor from, std::int64_t bag) const noexcept override {
    if (batch().bag_size == 0) return Work::advance(from, bag);
    if (bag == batch().bags) return {bag, batch().index_count};
    const Member& member = members_[bag / samples_];
    return {bag, member.size_before * samples_ + bag % samples_ * member.feature.bag_size};
  }

  bool pool(Cursor from, Cursor to, std::int64_t& skipped) const noexcept override {
    const std::int64_t element_bytes = batch().element == Element::f32 ? 4 : 2;
    for (std::int64_t feature = from.bag / samples_; from.bag < to.bag; ++feature) {
      const std::int64_t end_bag = (feature + 1) * samples_;
      const Cursor next = end_bag < to.bag ? advance(from, end_bag) : to;
      if (next.position < from.position || next.position > to.position) return false;
      const Member& member = members_[feature];
      auto* out = reinterpret_cast<std::uint8_t*>(batch().out) + member.column * element_bytes +
                  (from.bag - feature * samples_) * batch().out_stride;
      if (!pool_share(*member.entry, member.with_bags(batch(), weighted_), {from, next, out},
                      skipped))
        return false;
      from = next;
    }
    return true;
  }

  [[nodiscard]] Status first_fault() const noexcept {
    Cursor at{0, 0};
    for (std::size_t feature = 0; feature < members_.size(); ++feature) {
      const Fault fault =
          find_fault(members_[feature].with_bags(batch(), weighted_), at, at.bag + samples_);
      if (fault.kind != kNoFault) return describe_in_group(fault, feature);
    }
    return describe({});
  }

  void note_sizes(std::span<core::Trace* const> traces) const noexcept {
    Cursor from{0, 0};
    for (std::size_t feature = 0; samples_ != 0 && feature < traces.size(); ++feature) {
      const Cursor to = advance(from, from.bag + samples_);
      if (to.position < from.position || to.position > batch().index_count) return;
      note_bags(*traces[feature], members_[feature].call, batch(), samples_,
                {from.position, to.position});
      from = to;
    }
  }

 private:
  const std::vector<Member>& members_;
  std::int64_t samples_;
  bool weighted_;
};

// What make_batch() cannot see.
Status check_members(const GroupState& group, const Args& args) {
  const core::Extent out = out_of(group.whole.output, args);
  const auto is_written = [&](const core::Extent& input) {
    return overlap(input, out) || overlap(input, core::extent(args.skipped)) ||
           overlap(input, core::extent(args.workspace));
  };
  for (std::size_t number = 0; number < group.members.size(); ++number) {
    const Feature& feature = group.members[number].feature;
    if (is_written(core::extent(feature.table)) || is_written(core::extent(feature.scale_bias)) ||
        (feature.pruning.map && is_written(core::extent(*feature.pruning.map)))) {
      return {Code::invalid_argument, "feature {feature}: its memory overlaps what the call writes",
              number};
    }
    if (args.weights && !takes_weights(feature.mode)) {
      return core::refuse("mode", "feature {feature} has 'max', which takes no weights", number);
    }
  }
  return {};
}

// This checks the arguments of the features' sum, and puts them in `batch`.
Status check(const GroupState& group, const GroupArgs& args, core::Place place, Args& whole,
             Call& batch) {
  whole = {.indices = args.indices,
           .offsets = args.offsets,
           .lengths = args.lengths,
           .weights = args.weights,
           .out = args.out,
           .workspace = place == core::kHost ? View<std::byte>() : args.workspace,
           .out16 = args.out16,
           .out_stride = args.out_stride,
           .bag_size = group.bag_size,
           .bad_index = args.bad_index,
           .skipped = args.skipped,
           .threads = args.threads};
  KERNSTAMP_TRY(make_batch(group.whole, std::ssize(group.members), whole, place, batch));
  return check_members(group, whole);
}

}  // namespace
}  // namespace detail

Result<GroupPlan> plan_group(const Context& context, const Group& group, const Options& options) {
  const bool on_gpu = core::ContextAccess::state(context).device != nullptr;
  if (group.features.empty())
    return Status(Code::invalid_argument, "the group has no feature").blame("features");
  auto state = std::make_shared<detail::GroupState>(
      detail::GroupState{{.index = group.index, .output = group.output}});
  for (const Feature& feature : group.features) {
    if (const Status added = state->add(context, feature, options); !added.ok()) {
      return added.within("feature " + std::to_string(state->members.size()));
    }
  }
  if (on_gpu) KERNSTAMP_TRY(state->plan_on_gpu(context, options));
  std::uint64_t bytes = 0;
  for (const detail::Member& member : state->members) bytes += member.call.small_page_bytes;
  for (detail::Member& member : state->members) {
    member.call.small_page_bytes = static_cast<std::int64_t>(bytes);
  }
  return GroupPlan(std::move(state));
}

std::int64_t GroupPlan::columns() const noexcept { return state_->whole.dim; }

const std::vector<Plan>& GroupPlan::plans() const noexcept { return state_->plans; }

std::string GroupPlan::kernel() const { return state_->gpu ? state_->gpu->selection().kernel : ""; }

std::string GroupPlan::reason() const { return state_->gpu ? state_->gpu->selection().reason : ""; }

Result<std::size_t> GroupPlan::workspace_bytes(std::size_t bags) const noexcept {
  return state_->gpu ? detail::gpu_workspace_bytes(bags, state_->widest_dim) : 0;
}

Status GroupPlan::run(const GroupArgs& args, const cuda::Stream& stream) const noexcept {
  KERNSTAMP_ASSIGN(core::Queue* const queue,
                   core::queue_for(state_->gpu ? state_->gpu->place() : core::kHost, stream));
  Args whole;
  detail::GpuCall batch{};
  KERNSTAMP_TRY(detail::check(*state_, args, queue->place(), whole, batch));
  return state_->gpu->run(*queue, state_->members, whole, batch);
}

Status GroupPlan::run(const GroupArgs& args) const noexcept {
  if (state_->gpu) return core::needs_a_stream();
  Args whole;
  detail::Call batch{};
  KERNSTAMP_TRY(detail::check(*state_, args, core::kHost, whole, batch));
  batch.dim = state_->widest_dim;
  const detail::ManyTables work(*state_, batch, args.weights.has_value());
  std::int64_t skipped = 0;
  if (!work.run(args.threads, skipped)) {
    KERNSTAMP_TRY(core::unless_interrupted());
    return work.first_fault();
  }
  work.note_sizes(state_->traces);
  if (!args.skipped.empty()) *args.skipped.data() = skipped;
  return {};
}

}  // namespace kernstamp::embedding_bag
