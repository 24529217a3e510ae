// Chooses between kernels of one pack that differ only in their schedules.
#pragma once

#include <compare>
#include <string>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/plan.h"

namespace kernstamp::detail {

// How far a kernel's best placement is from a plan. The least wins.
struct PlacementDistance {
  bool other_device;
  double size_ratio;
  bool every_device;

  auto operator<=>(const PlacementDistance&) const = default;
};

PlacementDistance placement_distance(const Kernel& kernel, const std::string& model,
                                     const Sizes& typical);

}  // namespace kernstamp::detail
