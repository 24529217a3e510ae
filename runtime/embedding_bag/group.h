// What stands behind a GroupPlan.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "embedding_bag/gpu.h"
#include "kernstamp/detail/embedding_bag/cpu_call.h"
#include "kernstamp/detail/embedding_bag/group_call.h"
#include "kernstamp/detail/uploads.h"
#include "kernstamp/embedding_bag.h"

namespace kernstamp::embedding_bag::detail {

struct Member {
  Feature feature;
  const CpuEntry* entry;     // null on a GPU
  Call call;                 // with no bags
  std::int64_t column;       // its first in the output
  std::int64_t size_before;  // the sum of the bag sizes of earlier features
};

// The features, as the group kernel reads them from device memory.
class GpuGroup {
 public:
  static Result<std::shared_ptr<const GpuGroup>> make(const Context& context,
                                                      std::span<const Member> members,
                                                      const Options& options);

  explicit GpuGroup(kernstamp::detail::Selection selection);

  [[nodiscard]] const kernstamp::detail::Selection& selection() const noexcept {
    return selection_;
  }
  [[nodiscard]] kernstamp::detail::Place place() const noexcept { return place_; }
  [[nodiscard]] Result<std::size_t> workspace_bytes(std::size_t lengths) const noexcept;
  Status run(kernstamp::detail::Queue& queue, const Args& args, GpuCall& batch) const noexcept;

 private:
  kernstamp::detail::Selection selection_;
  kernstamp::detail::Place place_;
  kernstamp::detail::Uploads uploads_;
  GroupLayout layout_ = {};
  std::int64_t most_tiles_ = 0;  // of one sample, however narrow they get
  GpuWork work_ = {};
};

struct GroupState {
  Status add(const Context& context, const Feature& feature, const Options& options);

  Problem whole;              // its dim is the sum of the features'
  std::int64_t bag_size = 0;  // and this of their bag sizes
  std::int64_t widest_dim = 0;
  std::vector<Plan> plans = {};
  std::vector<Member> members = {};
  std::vector<kernstamp::detail::Trace*> traces = {};  // one for each member, or none
  std::shared_ptr<const GpuGroup> gpu = {};
};

}  // namespace kernstamp::embedding_bag::detail
