// What stands behind a plan, and what the family's sources may see of its public classes.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernstamp/detail/queue.h"
#include "kernstamp/detail/training/bags.h"
#include "kernstamp/training.h"

namespace kernstamp::training::detail {

namespace core = kernstamp::detail;

struct Layout {
  Context context;
  Problem problem;
  const void* entry;  // of the kernel that stores the gradient
  core::Place place = core::ContextAccess::state(context).place;

  std::vector<FeatureLayout> features = {};
  std::vector<std::vector<std::uint32_t>> features_of = {};  // for each table
  std::vector<std::uint32_t> first_keys = {};                // for each table
  std::uint32_t no_row = 0;
  int feature_bits = 0;
  std::int64_t columns = 0;
  std::int64_t bag_size = 0;  // the sum of the features'

  // These leave out the frozen tables.
  std::int64_t widest_dim = 0;
  bool has_max = false;
  bool has_mean = false;
  bool comes_in_fours = true;  // 4 divides every dim, and every feature's first column.

  [[nodiscard]] bool on_gpu() const { return place != core::kHost; }
  // Only these need each entry's position, or its scale.
  [[nodiscard]] bool needs_scales(const BagsCall& call) const {
    return has_max || has_mean || call.bags.weights != nullptr;
  }
};

// This is an `On` that has been checked.
struct Site {
  int threads;
  core::Queue* queue;  // null on the CPU
  View<std::byte> workspace;
};

struct Access {
  static Plan plan(core::Selection selection, std::shared_ptr<const Layout> layout) {
    return {std::move(selection), std::move(layout)};
  }
  static Optimizer optimizer(core::Selection selection) { return Optimizer(std::move(selection)); }
  static Batch batch(std::shared_ptr<const Layout> layout, const Sorted& sorted) {
    return {std::move(layout), sorted};
  }
  static const Layout& layout(const Batch& batch) { return *batch.layout_; }
  static const Sorted& sorted(const Batch& batch) { return batch.sorted_; }
  static Site site(const On& on) { return {on.threads_.count, nullptr, on.workspace_}; }
  static bool is_share(const On& on) { return on.threads_.share.has_value(); }
  static const cuda::Stream* stream(const On& on) { return on.stream_; }
  static Table format(const Rows& rows) { return rows.format_; }
  static const core::Extent& memory(const Rows& rows) { return rows.memory_; }
  static std::size_t stride(const Rows& rows) { return rows.stride_; }
};

}  // namespace kernstamp::training::detail
