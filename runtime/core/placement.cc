#include "core/placement.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace kernstamp::detail {
namespace {

// An entry with no sizes beats one that is further off than this.
constexpr double kNearEnough = 8;

// This finds the largest ratio among the sizes that both name.
double size_ratio(const Placement& placement, const Sizes& typical) {
  if (placement.batch == 0 && placement.rows == 0 && placement.length == 0) return kNearEnough;
  double worst = 0;
  for (const auto& [tuned, asked] : {std::pair<double, double>{placement.batch, typical.batch},
                                     {placement.rows, typical.rows},
                                     {placement.length, typical.length}}) {
    if (tuned != 0 && asked != 0) worst = std::max({worst, tuned / asked, asked / tuned});
  }
  return worst == 0 ? HUGE_VAL : worst;
}

}  // namespace

PlacementDistance placement_distance(const Kernel& kernel, const std::string& model,
                                     const Sizes& typical) {
  if (kernel.placement_count == 0) return {false, kNearEnough, true};
  PlacementDistance least = {true, HUGE_VAL, true};
  for (const Placement& each : std::span(kernel.placements, kernel.placement_count)) {
    const bool every = *each.device == '\0';
    least = std::min(least, {!every && each.device != model, size_ratio(each, typical), every});
  }
  return least;
}

}  // namespace kernstamp::detail
