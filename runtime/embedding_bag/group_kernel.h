// One launch of the group's kernel serves every format and dim, so no manifest changes it.
#pragma once

#include <cstdint>

#include "kernstamp/detail/descriptor.h"
#include "kernstamp/detail/embedding_bag/gpu_call.h"

namespace kernstamp::embedding_bag::detail {

// A variant says how the kernel pools a table.
struct Variant {
  int number;
  bool aligned;  // for the widest loads
  int teams;     // in a warp
  Tiling tiling;
};

struct GpuFeature {
  Call table;                // with no bags
  std::int64_t column;       // its first in the output
  std::int64_t size_before;  // the sum of the bag sizes of earlier features
  int variant;
  int tiles;
  bool aligned;
};

// Samples are taken this many at a time, so that every variant fills whole warps.
inline constexpr int kSamplesInRound = 8;

// A warp does one such task in each round, so features with long and short bags run side by side.
struct WarpTask {
  int feature;
  int first_team;  // among the feature's tiles of those samples
};

struct GroupLayout {
  const GpuFeature* features;
  const WarpTask* warp_tasks;
  unsigned warps_in_round;
  std::int64_t samples;
};

Variant variant_for(const Call& table);

// This returns a cudaError_t.
int pool_group(const GroupLayout& layout, const GpuCall& batch, const Launch& launch);

extern const kernstamp::detail::KernelCode kGroupCode;

}  // namespace kernstamp::embedding_bag::detail
