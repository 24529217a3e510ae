// What stands behind a GroupPlan.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "embedding_bag/gpu.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/detail/registry.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

struct Member {
  Feature feature;
  const CpuEntry* entry;     // null on a GPU
  Call call;                 // with no bags
  std::int64_t column;       // its first in the output
  std::int64_t size_before;  // the sum of the bag sizes of earlier features

  // This gives the feature's table, with the batch's bags.
  [[nodiscard]] Call with_bags(const Call& batch, bool weighted) const;
};

// A group on a GPU has one kernel.
class GpuGroup {
 public:
  // The kernel is a group kernel.
  static Result<std::shared_ptr<const GpuGroup>> of_many(const Context& context,
                                                         std::span<const Member> members,
                                                         const Options& options);
  // The kernel is that of a plan for the group's only table.
  static std::shared_ptr<const GpuGroup> of_one(kernstamp::detail::Selection selection);

  explicit GpuGroup(kernstamp::detail::Selection selection)
      : selection_(std::move(selection)),
        place_(kernstamp::detail::ContextAccess::state(selection_.context).place) {}
  GpuGroup(const GpuGroup&) = delete;
  GpuGroup& operator=(const GpuGroup&) = delete;
  virtual ~GpuGroup() = default;

  [[nodiscard]] const kernstamp::detail::Selection& selection() const noexcept {
    return selection_;
  }
  [[nodiscard]] kernstamp::detail::Place place() const noexcept { return place_; }
  virtual Status run(kernstamp::detail::Queue& queue, std::span<const Member> members,
                     const Args& args, GpuCall& batch) const noexcept = 0;

 private:
  kernstamp::detail::Selection selection_;
  kernstamp::detail::Place place_;
};

struct GroupState {
  Status add(const Context& context, const Feature& feature, const Options& options);
  Status plan_on_gpu(const Context& context, const Options& options);

  Problem whole;              // its dim is the sum of the features'
  std::int64_t bag_size = 0;  // and this of their bag sizes
  std::int64_t widest_dim = 0;
  std::vector<Plan> plans = {};
  std::vector<Member> members = {};
  std::vector<kernstamp::detail::Trace*> traces = {};  // one for each member, or none
  std::shared_ptr<const GpuGroup> gpu = {};
};

}  // namespace kernstamp::embedding_bag::detail
