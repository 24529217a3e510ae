// Times kernels that have been verified, in rounds, and reports each time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "kernstamp/family/workload.h"

namespace kernstamp::detail {

// An array that changes in place could drift into values that are slower, or are a fault.
struct Restoration {
  View<const std::byte> from;
  View<std::byte> to;
};

struct Rounds {
  const Placer& placer;
  const MakeRunner& make;
  std::size_t turns;
  std::vector<Restoration> restorations;  // These come before each turn 0, and are not timed.

  // Each round has every kernel once, in a new order, so that drift and neighbours favour none.
  void run(const std::vector<std::string>& kernels, std::size_t count, std::uint64_t seed) const;
};

}  // namespace kernstamp::detail
