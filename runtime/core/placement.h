// Chooses between kernels of one pack that differ only in their schedules.
#pragma once

#include <compare>
#include <string>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/plan.h"

namespace kernstamp::detail {

// How far a kernel's best placement is from a plan. The least wins.
struct Remoteness {
  bool other_device;
  double size_ratio;
  bool every_device;

  auto operator<=>(const Remoteness&) const = default;
};

Remoteness remoteness(const Kernel& kernel, const std::string& model, const Sizes& typical);

}  // namespace kernstamp::detail
