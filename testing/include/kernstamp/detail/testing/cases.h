// Turns a pack's generated case list into GoogleTest tests.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "kernstamp/context.h"
#include "kernstamp/status.h"

namespace kernstamp::detail {

class Rig;

struct Case {
  const char* kernel;
  const char* sizes;           // "dim=64,reach=16"
  const char* axes = nullptr;  // A user's reference is tried as if it had these.
};

// A family's tester is given a trial. The kernel's pack is registered with the rig's context.
struct Trial {
  Rig& rig;
  KernelInfo kernel;
  std::string_view sizes;

  // Both throw on an unknown name, which fails the test. Cast a size of 2^63 or more to unsigned.
  [[nodiscard]] std::int64_t size(std::string_view name) const;
  [[nodiscard]] const std::string& axis(std::string_view name) const;
};

// A case whose kernel this machine cannot run is skipped visibly. Returns true.
bool list_cases(const char* pack, std::span<const Case> cases, Status (*add)(const Context&),
                void (*test)(const Trial&));

}  // namespace kernstamp::detail
